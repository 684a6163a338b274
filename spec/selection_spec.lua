local selection = require("host.changes.selection")

--- Rows of { path, change, type, was_directory }, each directory before its entries.
local function changes_of(rows)
  local changes, indexes = {}, {}
  for index, row in ipairs(rows) do
    indexes[row[1]] = index
    changes[index] = {
      index = index,
      parent = indexes[row[1]:match("^(.*)/")] or 0,
      path = row[1],
      change = row[2],
      type = row[3],
      was_directory = row[4] or false,
    }
  end
  return changes
end

local function fates(changes)
  selection.close_over_dependencies(changes)
  local found = {}
  for _, change in ipairs(changes) do
    found[change.path] = change.fate
  end
  return found
end

describe("a long list of changes", function()
  local task, uv = require("base.task"), require("luv")
  local rows = {}
  for index = 1, 5000 do
    rows[index] = { "file" .. index, "added", "file" }
  end
  local changes = changes_of(rows)
  local reviewer = {
    workspace = "/work",
    ask = function(_, workspace, batch)
      return require("policy.commit").review(workspace, batch)
    end,
  }

  for _, step in ipairs({
    { "chosen from", selection.choose, changes, {}, "overwrite" },
    { "reviewed", require("host.changes.assessment").ask_policy, reviewer, changes },
    { "closed over", selection.close_over_dependencies, changes },
    { "searched for conflicts", selection.conflicts, changes },
    { "reported", require("host.changes.report").of, changes, {}, {} },
  }) do
    it("lets the loop turn while it is " .. step[1], function()
      local turns, is_done = 0, false
      task.start(function()
        step[2](unpack(step, 3))
        is_done = true
      end)
      while not is_done do
        turns = turns + 1
        uv.run("nowait")
      end
      uv.run("nowait")
      assert.is_true(turns >= 5)
    end)
  end
end)

describe("a commit's selection", function()
  local changes
  before_each(function()
    changes = changes_of({
      { "new", "added", "directory" },
      { "new/a", "added", "file" },
      { "new/b", "added", "file" },
      { "newer", "added", "file" },
      { "old", "deleted", "directory", true },
      { "old/a", "deleted", "file" },
    })
  end)

  it("takes a directory's entries, and not a name that merely starts the same", function()
    selection.choose(changes, { "new" }, "overwrite")
    assert.same({ new = "applied", ["new/a"] = "applied", ["new/b"] = "applied" }, fates(changes))
  end)

  it("makes the directory of a chosen file, but does not remove that of a deleted one", function()
    selection.choose(changes, { "new/a", "old/a" }, "overwrite")
    assert.same({ new = "applied", ["new/a"] = "applied", ["old/a"] = "applied" }, fates(changes))
  end)

  it("withholds what cannot be done without a withheld change", function()
    selection.choose(changes, {}, "overwrite")
    selection.set_aside(changes[1], "withheld", "no")
    selection.set_aside(changes[6], "withheld", "no")
    local found = fates(changes)
    assert.same({ "withheld", "withheld", "applied" }, { found["new/a"], found.old, found.newer })
  end)

  it("finds conflicts only in what would be written", function()
    changes[2].conflicts, changes[3].conflicts, changes[4].conflicts = true, true, true
    selection.choose(changes, { "new" }, "fail-on-conflict")
    selection.set_aside(changes[2], "withheld", "no")
    assert.same({ "new/b" }, selection.conflicts(changes))
  end)
end)
