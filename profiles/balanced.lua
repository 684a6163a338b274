--- For trusted work. It sees the host's root, shares its /tmp and network, and by default writes through.
---@type policy.ProfileFile
return {
  extends = "strict",
  session = {
    root = "host",
    tmp = "host",
    share_net = true,
    workspace_mode = "rw",
    environment = "filtered",
  },
}
