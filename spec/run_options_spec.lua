local run_options = require("cli.run_options")

describe("the options of airlock run", function()
  it("are the same in their plain spelling and in any other", function()
    local plain = "--in a --expect b --in c --evidence-max-days 3 --out x --out y --json p.py"
    local function parse(line)
      local words = {}
      for word in line:gmatch("%S+") do
        words[#words + 1] = word
      end
      return run_options.parse(words)
    end
    assert.same(parse((plain:gsub("%-%-out y", "--out=y"))), parse(plain))
    assert.same(parse("--state=s -- true"), parse("--state s -- true"))
    assert.same({ "a", "c" }, parse(plain).inputs)
  end)
end)
