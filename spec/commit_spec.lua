local commit = require("policy.commit")

local SHA = ("1a"):rep(20)

local function change(path, fields)
  local made = { path = path, change = "added", type = "file", mode = tonumber("755", 8) }
  for name, value in pairs(fields or {}) do
    made[name] = value
  end
  return made
end

local function verdict(path, fields, workspace)
  local answer = commit.review(workspace or "/w", { change(path, fields) })[1]
  return answer == true and "cross" or answer.withhold and "withhold" or answer.inspect and "inspect"
end

local function expect(expected, paths, fields)
  for path in paths:gmatch("%S+") do
    assert.equal(expected, verdict(path, fields), path)
  end
end

local function inspect(path, new_text, old_text)
  assert.equal("inspect", verdict(path), path)
  return commit.inspect("/w", change(path), new_text, old_text)
end

local function crosses(path, new_text, old_text)
  local answer = inspect(path, new_text, old_text)
  assert.equal(answer.content ~= new_text, answer.withhold ~= nil)
  return answer.content == new_text
end

local function config(name, value)
  local section, subsection, key = name:match("^([^.]+)%.?(.-)%.([^.]+)$")
  local header = subsection == "" and section or ('%s "%s"'):format(section, subsection)
  return ("[%s]\n\t%s = %s\n"):format(header, key, value)
end

describe("the commit policy", function()
  it("lets ordinary files and git's data cross", function()
    expect("cross", "a config hooks/pre-commit src/hooks/use.js .github/hooks/x .gitignore a.git.txt/config")
    expect("cross", ".git/HEAD .git/index .git/objects/ab/cd .git/logs/HEAD .git/hooks/pre-commit.sample")
    expect("cross", ".git/sequencer/head .git/modules/hooks/HEAD")
    expect("cross", "r.git/HEAD r.git/logs/HEAD r.git/refs/remotes/origin/HEAD r.git/worktrees/a/HEAD")
    expect("cross", "link src/config hooks", { type = "symlink" })
  end)

  it("withholds hooks wherever git looks for them", function()
    expect("withhold", ".git/hooks/pre-commit a/b/.git/hooks/x r.git/hooks/update .git/hooks/x.d/y.sample")
    expect("withhold", ".git/modules/a/hooks/x .git/modules/a/b/modules/c/hooks/x .git/worktrees/a/hooks/x")
    expect("withhold", ".git/worktrees/a/modules/b/hooks/x .git/modules/a/refs/heads/hooks/x")
    expect("withhold", ".GIT/Hooks/x .git/hoo\226\132\170\197\191/x \255/.git/hooks/\254")
    expect(
      "withhold",
      ".git/hooks/sourced.sh .git/modules/a/hooks/refs/x",
      { mode = tonumber("644", 8), change = "modified" }
    )
  end)

  it("lets a hook be deleted, and its directory be made", function()
    expect("cross", ".git/hooks/pre-commit .git/config", { change = "deleted" })
    expect("cross", ".git .git/hooks", { type = "directory" })
  end)

  it("knows a workspace that is part of a repository's directory", function()
    assert.equal("withhold", verdict("hooks/x", nil, "/w/.git"))
    assert.equal("withhold", verdict("x", nil, "/w/.git/hooks"))
    assert.equal("inspect", verdict("config", nil, "/w/.git/modules/a"))
  end)

  it("withholds links in the place of git's files", function()
    local link = { type = "symlink" }
    expect("withhold", ".git a/.git r.git .git/hooks .git/config .git/modules .git/modules/a", link)
    expect("withhold", ".git/logs/HEAD .git/hooks/x.sample r.git/hooks r.git/worktrees/a a/HEAD", link)
  end)

  it("tells branches from hooks and configuration", function()
    assert.is_true(crosses(".git/refs/heads/config", SHA .. "\n"))
    assert.is_false(crosses(".git/config", SHA .. "\n"))
    expect(
      "cross",
      ".git/refs/heads/hooks/new .git/modules/a/refs/heads/hooks/new",
      { mode = tonumber("644", 8) }
    )
    assert.is_true(crosses(".git/modules/a/refs/heads/config", SHA .. "\n"))
    assert.is_true(crosses(".git/modules/a/logs/refs/heads/config", SHA .. " " .. SHA .. " A <a@b> 1 +0\n"))
    assert.is_false(crosses(".git/modules/a/refs/heads/config", config("core.pager", "x")))
  end)

  it("lets the pointers of submodules and worktrees cross", function()
    assert.is_true(crosses("lib/a/.git", "gitdir: ../../.git/modules/lib/a\n"))
    assert.is_true(crosses("tree/.git", "gitdir: /w/main/.git/worktrees/tree\r\n"))
    assert.is_true(crosses(".git/worktrees/tree/commondir", "../..\n"))
  end)

  it("withholds pointers to anywhere else", function()
    local targets = "x ../x /else/.git ../.git/objects ../.git/modules l/../../.git ../x\0/.git"
    for target in targets:gmatch("%S+") do
      assert.is_false(crosses("a/.git", "gitdir: " .. target .. "\n"), target)
    end
    assert.is_false(crosses("a/.git", "gitdir: ../.git\n/../x"))
    assert.is_false(crosses(".git/commondir", "../x\n"))
    assert.is_false(crosses(".git/worktrees/tree/commondir", "../../..\n"))
  end)

  it("keeps a directory with an innocent name from becoming a repository", function()
    assert.is_false(crosses("docs/HEAD", "ref: refs/heads/main\n"))
    assert.is_false(crosses("HEAD", SHA, "prose"))
    assert.is_false(crosses(".git/other/HEAD", SHA))
    expect("withhold", ".git/logs/hooks/update .git/refs/remotes/origin/hooks/update")
    assert.is_true(crosses("docs/head", "<title>"))
    assert.is_true(crosses("fixture/HEAD", SHA, "ref: refs/heads/main\n"))
  end)

  it("withholds an unfinished rebase's commands", function()
    assert.is_true(crosses(".git/rebase-merge/git-rebase-todo", "pick 1a exec x\n# x, exec\n"))
    assert.is_false(crosses(".git/rebase-merge/git-rebase-todo", "pick 1a a\n\n  x\tmake\n"))
    assert.is_true(crosses(".git/rebase-merge/strategy", "ort\n"))
    assert.is_false(crosses(".git/rebase-merge/strategy", "a/b\n"))
  end)
end)

describe("the commit policy, in git's configuration,", function()
  it("takes out settings that run programs", function()
    local names =
      [[core.fsmonitor core.hooksPath core.sshCommand core.editor CORE.Pager core.askPass pager.log
      include.path includeIf.gitdir:/.path filter.a.clean filter.a.process diff.a.textconv diff.external
      merge.a.driver mergetool.a.cmd credential.https://a.b.helper gpg.ssh.program remote.a.uploadpack
      sequence.editor alias.a merge.tool pull.twohead protocol.ext.allow core.worktree url.ext::a.insteadOf]]
    for name in names:gmatch("%S+") do
      assert.is_false(crosses(".git/config", config(name, "a/b")), name)
    end
    expect(
      "inspect",
      ".git/config.worktree .git/worktrees/a/config.worktree .git/modules/a/config r.git/CONFIG"
    )
  end)

  it("judges some settings by their value", function()
    for _, case in ipairs({
      { "core.fsmonitor", "true", "./watch" },
      { "alias.a", "log --oneline", "!sh" },
      { "alias.a", "checkout", "-c core.pager=sh log" },
      { "alias.a", "status -s", "log --o'utput'=x" },
      { "remote.a.url", "ssh://[::1]/a", "ext::sh" },
      { "submodule.a.update", "rebase", "!sh" },
      { "url.https://a/.insteadOf", "a:", false },
      { "core.worktree", "../../../a", "../../hooks" },
      { "core.worktree", "/w/a", "../../../.." },
    }) do
      assert.is_true(crosses(".git/modules/a/config", config(case[1], case[2])), case[2])
      assert.is_false(case[3] and crosses(".git/modules/a/config", config(case[1], case[3])), case[1])
    end
  end)

  it("sees through a URL that is put together, and a checkout that is moved", function()
    assert.is_false(crosses(".git/config", config("url.ex.insteadOf", "a")))
    assert.is_false(crosses(".git/config", config("core.worktree", "../a")))
  end)

  it("keeps the rest byte for byte, and names what it took", function()
    local answer = inspect(".git/config", "# a\r\n[core] pager = a\\\nb\n\tbare\n\teditor=c ;d\n[user]name=e")
    assert.equal("# a\r\n[core]\n\tbare\n[user]name=e", answer.content)
    assert.matches("core.pager, core.editor$", answer.withhold)
  end)

  it("keeps what the workspace already had", function()
    local old = config("core.pager", "less")
    assert.is_true(crosses(".git/config", '[user]\nname = a\n[Core]\nPager = "less"\n', old))
    assert.is_true(crosses(".git/config", "", old))
    assert.equal(old, inspect(".git/config", config("core.pager", "sh"), old).content)
    assert.equal(old, inspect(".git/config", old .. "\tpager = sh\n", old).content)
  end)

  it("does not let a restored value swallow the next line", function()
    local answer = inspect(".git/config", "[core]\npager = sh\nbare\n", "[core]\npager = less\\")
    assert.equal("[core]\npager = less\\\n\nbare\n", answer.content)
  end)

  it("withholds all of a file that it cannot read", function()
    local answer = inspect(".git/config", '[user]\nname = "a\n')
    assert.is_nil(answer.content)
    assert.matches("line 2", answer.withhold)
  end)
end)
