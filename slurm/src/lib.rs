//! Slurm's language: options, fields, values, host lists and slurm.conf.
