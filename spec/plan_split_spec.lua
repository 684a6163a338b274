local plan_split = require("sandbox.pool.plan_split")
local plans = require("sandbox.plan")

describe("dividing a plan", function()
  --- Each entry is "kind target". A share's source is a directory.
  local function plan_of(...)
    local plan = { type = "plan" }
    for _, entry in ipairs({ "bind /usr", "bind /var", "temp /dev/shm", ... }) do
      local kind, target = entry:match("(%S+) (%S+)")
      plans.add(plan, kind, target, "/usr")
    end
    return plan
  end

  local function has(plan, entry)
    local kind, target = entry:match("(%S+) (%S+)")
    for _, text in ipairs(plan[kind] or {}) do
      if text:match("^%Z*") == target then
        return true
      end
    end
    return false
  end

  --- `wanted` says of each entry which half has it.
  local function assert_halves(plan, wanted, shareable_masks)
    local base, rest = plan_split.split(plan, shareable_masks)
    local found = {}
    for entry in pairs(wanted) do
      found[entry] = has(base, entry) and (has(rest, entry) and "both" or "base")
        or has(rest, entry) and "rest"
        or "neither"
    end
    assert.same(wanted, found)
  end

  local function assert_whole(plan)
    assert.is_nil((plan_split.split(plan)))
  end

  it("gives the base what is fixed, and a place for each writable area", function()
    assert_halves(plan_of("link /bin", "program /airlock/tool", "space /workspace", "temp /var/tmp"), {
      ["bind /usr"] = "base",
      ["link /bin"] = "base",
      ["program /airlock/tool"] = "base",
      ["space /workspace"] = "rest",
      ["directory /workspace"] = "base",
      ["temp /var/tmp"] = "rest",
      ["temp /dev/shm"] = "rest",
      ["directory /dev/shm"] = "neither",
    })
  end)

  it("leaves each sandbox its shares, and whatever lies in one or in an area", function()
    local shares = { "overlay /var/a", "writable /var/a/b", "readable /var/c" }
    local plan = plan_of("mask /var/a/key", "space /workspace", "directory /workspace/out", unpack(shares))
    assert_halves(plan, {
      ["overlay /var/a"] = "rest",
      ["writable /var/a/b"] = "rest",
      ["readable /var/c"] = "rest",
      ["mask /var/a/key"] = "rest",
      ["directory /workspace/out"] = "rest",
    })
  end)

  it("leaves each sandbox the mask that its share lies in", function()
    assert_halves(plan_of("mask /var/all", "overlay /var/all/one"), { ["mask /var/all"] = "rest" })
  end)

  it("gives the base a mask that the view can vouch for, unless something lies in it or over it", function()
    local masks = { "mask /usr/a", "mask /usr/b", "mask /usr/c", "mask /var/d" }
    assert_halves(plan_of("overlay /usr/b/work", "ro_overlay /var", unpack(masks)), {
      ["mask /usr/a"] = "base",
      ["mask /usr/b"] = "rest",
      ["mask /usr/c"] = "rest",
      ["mask /var/d"] = "rest",
    }, { ["/usr/a"] = true, ["/usr/b"] = true, ["/var/d"] = true })
  end)

  it("masks the top of a place that the view lacks, with all that was in it", function()
    assert_halves(
      plan_of("overlay /home/me/work", "space /home/sandbox", "file /home/note", "file /homely"),
      {
        ["directory /home"] = "base",
        ["mask /home"] = "rest",
        ["directory /home/sandbox"] = "neither",
        ["file /home/note"] = "rest",
        ["file /homely"] = "base",
      }
    )
  end)

  it("masks no bind for that", function()
    assert_halves(plan_of("bind /opt/tool", "overlay /opt/mine/work", "overlay /work"), {
      ["bind /opt/tool"] = "base",
      ["mask /opt"] = "neither",
      ["mask /opt/mine"] = "rest",
      ["directory /work"] = "base",
      ["mask /work"] = "neither",
    })
  end)

  it("makes room for the account files and the bridge", function()
    local plan = plan_of()
    assert_halves(plan, { ["file /etc/passwd"] = "base", ["mask /supervisor-socket"] = "neither" })
    plan = plan_of("bind /etc")
    plan.bridge = true
    assert_halves(plan, {
      ["file /etc/passwd"] = "neither",
      ["mask /airlock/covers"] = "rest",
      ["mask /supervisor-socket"] = "rest",
    })
  end)

  it("makes one base of plans that differ in ids, limits and the names of shares", function()
    local one, other = plan_of("overlay /home/a/x"), plan_of("writable /home/b")
    one.uid, one.memory_bytes = 1000, 1
    local base, rest = plan_split.split(one)
    assert.same(base, (plan_split.split(other)))
    assert.same({ 1000, 1 }, { rest.uid, rest.memory_bytes })
  end)

  it("does not change the plan", function()
    local plan = plan_of("mask /var/all", "overlay /home/me")
    plan_split.split(plan)
    assert.same(plan_of("mask /var/all", "overlay /home/me"), plan)
  end)

  it("is refused for space on disk, and for the host's /tmp", function()
    local on_disk = plan_of()
    on_disk.space_on_disk = true
    assert_whole(on_disk)
    assert_whole(plan_of("host_tmp /tmp"))
  end)

  it("is refused for a bind beneath anything of the sandbox's own", function()
    assert_whole(plan_of("temp /tmp", "bind /tmp/data"))
    assert_whole(plan_of("overlay /work", "bind /work/data"))
    assert_whole(plan_of("mask /var/all", "overlay /var/all/one", "bind /var/all/data"))
  end)
end)
