local commit = require("policy.commit")
local git_config = require("policy.git_config")

local ORIGIN = '[remote "origin"]\n\turl = a\n\turl = b\n'

--- The settings that cross, and whether anything was held back.
local function crossing(new_text, old_text, path)
  local change = { path = path or ".git/config", change = "modified", type = "file", mode = 420 }
  local answer, settings = commit.inspect("/w", change, new_text, old_text), {}
  for index, setting in ipairs(assert(git_config.parse(answer.content))) do
    settings[index] = setting.name .. "=" .. tostring(setting.value)
  end
  return table.concat(settings, " "), answer.withhold ~= nil
end

describe("the settings that say where git sends work", function()
  it("keep their values and their order", function()
    for _, new_text in ipairs({ '[remote "origin"]\nurl = b\nurl = a\n', "[REMOTE.origin]\nURL = c", "" }) do
      assert.same({ "remote.origin.url=a remote.origin.url=b", true }, { crossing(new_text, ORIGIN) })
    end
  end)

  it("come back whole after a line that is continued, whatever the remote's name", function()
    local settings = crossing("[user]\nname = x\\", '[remote "a\\"]\\\\"]\nurl = u\n')
    assert.equal('user.name=x remote.a"]\\.url=u', settings)
  end)

  it("are free in a new repository, but not in a file that adds to another", function()
    assert.is_false(select(2, crossing(ORIGIN, nil)))
    assert.same({ "", true }, { crossing(ORIGIN, nil, ".git/config.worktree") })
  end)

  it("let a branch get or lose an upstream, but not another one", function()
    local upstream = '[branch "x"]\nremote = origin\n'
    assert.is_false(select(2, crossing(upstream, "")))
    assert.is_false(select(2, crossing("", upstream)))
    assert.same({ "branch.x.remote=origin", true }, { crossing('[branch "x"]\nremote = fork\n', upstream) })
  end)

  it("include how the repository is stored", function()
    local old = "[extensions]\nrefStorage = reftable\n"
    assert.same({ "extensions.refstorage=reftable", true }, { crossing("[gc]\npruneExpire = now\n", old) })
  end)
end)
