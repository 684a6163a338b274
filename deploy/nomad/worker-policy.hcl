# For the job itself: nomad acl policy apply -namespace default -job airlock-worker airlock-worker THIS_FILE
namespace "default" {
  variables {
    path "airlock/*" {
      capabilities = ["read"]
    }
  }
}
