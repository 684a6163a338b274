# For the token of the Airlock that sends executions. It writes keys, and cannot read one.
namespace "default" {
  capabilities = ["list-jobs", "read-job", "dispatch-job", "submit-job", "read-logs"]

  variables {
    path "airlock/*" {
      capabilities = ["write", "destroy"]
    }
  }
}
