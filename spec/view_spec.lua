local errors = require("base.errors")
local uv = require("luv")
local view = require("sandbox.view")

describe("a sandbox's view of the host", function()
  local DIRECTORIES = { "/usr", "/usr/bin", "/usr/app", "/java-1", "/java-2" }
  local root

  setup(function()
    root = assert(uv.fs_realpath(assert(uv.fs_mkdtemp(uv.os_tmpdir() .. "/view-XXXXXX"))))
    for _, directory in ipairs(DIRECTORIES) do
      assert(uv.fs_mkdir(root .. directory, tonumber("700", 8)))
    end
    assert(uv.fs_symlink("usr/bin", root .. "/bin"))
    assert(uv.fs_symlink("usr", root .. "/alias"))
  end)

  teardown(function()
    uv.fs_unlink(root .. "/bin")
    uv.fs_unlink(root .. "/alias")
    for index = #DIRECTORIES, 1, -1 do
      uv.fs_rmdir(root .. DIRECTORIES[index])
    end
    uv.fs_rmdir(root)
  end)

  local function rooted(paths)
    local whole = {}
    for index, path in ipairs(paths or {}) do
      whole[index] = root .. path
    end
    return whole
  end

  local function view_of(paths)
    local profile = { system_paths = rooted(paths.system), read_only = rooted(paths.read_only) }
    local shown, problem = errors.catch(view.of, profile, rooted(paths.private))
    return shown or problem.code
  end

  local function bind(path)
    return { target = root .. path, source = root .. path }
  end

  it("shows each path once, and expands a star", function()
    local shown = view_of({ system = { "/java-*" }, read_only = { "//java-1/" } })
    assert.same({ bind("/java-1"), bind("/java-2") }, shown.binds)
  end)

  it("skips a missing system path, but refuses a missing read_only one", function()
    assert.same({}, view_of({ system = { "/missing", "/missing/*" } }).binds)
    assert.equal("bad_profile", view_of({ read_only = { "/missing" } }))
  end)

  it("keeps a link into a shown path as a link", function()
    local shown = view_of({ system = { "/usr", "/bin" } })
    assert.same({ bind("/usr") }, shown.binds)
    assert.same({ { target = root .. "/bin", text = root .. "/usr/bin" } }, shown.links)
  end)

  it("places a path beneath a shown one where it really is", function()
    assert.same({ bind(""), bind("/usr/bin") }, view_of({ read_only = { "", "/bin" } }).binds)
  end)

  it("masks a private path under every name that would show it", function()
    local shown = view_of({ read_only = { "/usr", "/alias", "/java-1" }, private = { "/usr/app" } })
    assert.same(rooted({ "/usr/app", "/alias/app" }), shown.masks)
  end)

  it("refuses to show a private path itself, even through a link", function()
    assert.equal("bad_profile", view_of({ read_only = { "/alias" }, private = { "/usr" } }))
  end)

  it("refuses to cover the sandbox's own paths", function()
    for _, path in ipairs({ "/", "/etc", "/tmp", "/var", "/home", "/workspace/work", "//airlock/" }) do
      local _, problem = errors.catch(view.of, { system_paths = { path }, read_only = {} }, {})
      assert.equal("bad_profile", problem and problem.code, path)
    end
  end)
end)
