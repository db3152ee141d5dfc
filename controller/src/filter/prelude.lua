-- Runs before the site's script, with the functions that the controller lends it.
local check_time, tell, log = ...

-- A script may catch its own errors, but not the end of its time.
local function checked(...)
    check_time()
    return ...
end
local catch = pcall
function pcall(...)
    return checked(catch(...))
end
-- The handler runs after the stack has unwound, where the time limit still reaches it.
local function handled(handler, ok, ...)
    if ok then
        return ok, ...
    end
    return false, handler(...)
end
function xpcall(action, handler, ...)
    return handled(handler, pcall(action, ...))
end

-- These would act on the whole controller.
os.exit, os.setlocale = nil, nil
-- Scripts for Lua 5.1 use this name.
unpack = table.unpack

function slurm.user_msg(text)
    tell(tostring(text))
end
function slurm.log_user(...)
    tell(string.format(...))
end
function slurm.log(level, text)
    log(level, tostring(text))
end
function slurm.error(text)
    log(-1, tostring(text))
end
local levels = { error = -1, info = 0, verbose = 1, debug = 2, debug2 = 3, debug3 = 4, debug4 = 5 }
for name, level in pairs(levels) do
    slurm["log_" .. name] = function(...)
        log(level, string.format(...))
    end
end

-- Were these nil, a script that tests for them would skip its rule.
setmetatable(slurm, {
    __index = function(_, name)
        if name == "jobs" or name == "reservations" then
            error("berth has no slurm." .. name, 2)
        end
    end,
})
