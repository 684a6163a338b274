--- For trusted work: like `strict`, but it shares the host's /tmp, and by default writes through.
---@type policy.ProfileFile
return {
  extends = "strict",
  session = { tmp = "host", workspace_mode = "rw", environment = "filtered" },
}
