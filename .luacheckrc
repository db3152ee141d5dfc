std = "lua54"
globals = { "slurm", "slurm_job_submit", "slurm_job_modify" }
-- Slurm fixes the parameters of a submit filter's functions.
unused_args = false
-- The prelude's job is to replace these.
files["controller/src/filter/prelude.lua"] = { globals = { "pcall", "xpcall", "unpack", "os" } }
