local cleanup = require("sandbox.cleanup")
local crypto = require("native.crypto")
local task = require("base.task")
local uv = require("luv")

describe("the janitor", function()
  it("finds the records that earlier versions stored", function()
    local before, directory =
      assert(uv.cwd()), assert(uv.fs_mkdtemp(uv.os_tmpdir() .. "/airlock-spec-XXXXXX"))
    local removed, stored =
      {}, {
        { cleanup.DOCKER, "host.backend.docker.launcher" },
        { cleanup.EXTERNAL, "host.backend.external.backend" },
      }
    stub(task, "sleep")
    uv.chdir(directory)
    finally(function()
      task.sleep:revert()
      uv.chdir(before)
    end)
    for index, kinds in ipairs(stored) do
      local name = "v1." .. crypto.sha256(kinds[2] .. "engine"):sub(1, 12) .. ".id" .. index
      assert(uv.fs_mkdir(name, tonumber("700", 8)))
      task.start(cleanup.sweep, { kind = kinds[1], name = "engine" }, name, function(_, id)
        removed[id] = true
      end)
      uv.run()
    end
    assert.same({ id1 = true, id2 = true }, removed)
    assert.is_true(uv.fs_rmdir(directory))
  end)
end)
