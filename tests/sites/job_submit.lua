-- The rules of filter.conf.
function slurm_job_submit(job_desc, part_list, submit_uid)
  if job_desc.name == "forbidden" then
    slurm.log_user("no job may be called %s", job_desc.name)
    return slurm.ERROR
  end
  if job_desc.time_limit ~= slurm.NO_VAL and job_desc.time_limit > 60 and job_desc.partition == nil then
    job_desc.partition = "long"
    slurm.log_user("moved to the long partition")
  end
  if job_desc.comment == nil then
    job_desc.comment = "seen"
  end
  return slurm.SUCCESS
end

function slurm_job_modify(job_desc, job_rec, part_list, modify_uid)
  if job_desc.name == "forbidden" then
    return slurm.ERROR
  end
  return slurm.SUCCESS
end
