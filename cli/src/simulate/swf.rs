//! Reads the Standard Workload Format of the Parallel Workloads Archive.

use berth_scheduler::TraceJob;

/// The format has 18, and the user is the last of those that are needed.
const FIELDS: usize = 12;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("line {0} has fewer than {FIELDS} fields")]
    Short(usize),
    #[error("line {line}, field {field} is not a number below 2^32")]
    Number { line: usize, field: usize },
}

#[derive(Debug, PartialEq)]
pub struct Trace {
    /// In order of submission.
    pub jobs: Vec<TraceJob>,
    /// Jobs wider than the machine, or with no width, run time, time limit or submission time.
    pub left_out: usize,
}

/// What the header gives as the size of the machine.
pub fn processors(text: &str) -> Option<u32> {
    let value = |key| {
        text.lines().find_map(|line| line.split_once(';')?.1.trim().strip_prefix(key)?.trim().parse().ok())
    };
    value("MaxProcs:").or_else(|| value("MaxNodes:"))
}

pub fn read(text: &str, processors: u32) -> Result<Trace, Error> {
    let mut trace = Trace { jobs: Vec::new(), left_out: 0 };
    for (line, content) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        let fields: Vec<&str> = content.split(';').next().unwrap_or("").split_whitespace().collect();
        if fields.is_empty() {
            continue;
        }
        // By the format's numbering. A negative value is a missing one.
        let field = |field: usize| {
            let value = fields.get(field - 1).ok_or(Error::Short(line))?.parse::<f64>().ok();
            let value =
                value.filter(|value| *value <= u32::MAX.into()).ok_or(Error::Number { line, field })?;
            Ok((value >= 0.0).then_some(value as u32))
        };
        let positive = |number| Ok(field(number)?.filter(|&value| value > 0));
        let user = field(FIELDS)?.unwrap_or(0);
        let cpus = positive(8)?.or(positive(5)?).filter(|&cpus| cpus <= processors);
        match (field(2)?, cpus, positive(9)?, positive(4)?) {
            (Some(submit_s), Some(cpus), Some(time_limit_s), Some(run_s)) => {
                trace.jobs.push(TraceJob {
                    submit_s,
                    cpus,
                    time_limit_s,
                    run_s: run_s.min(time_limit_s),
                    user,
                });
            }
            _ => trace.left_out += 1,
        }
    }
    trace.jobs.sort_by_key(|job| job.submit_s);
    Ok(trace)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filters_cuts_and_sorts() {
        let text = "\u{feff}; MaxProcs: 8\r\n\r\n\
            1 20 0 99 2 -1 -1 -1 50 -1 1 7\r\n\
            2 10 0 5.0 2 -1 -1 4 50 -1 1 -1 ; a comment\r\n\
            3 30 0 5 9 -1 -1 9 50 -1 1 7\r\n\
            4 30 0 0 1 -1 -1 1 50 -1 1 7";
        let job = |submit_s, cpus, run_s, user| TraceJob { submit_s, cpus, time_limit_s: 50, run_s, user };
        assert_eq!(processors(text), Some(8));
        assert_eq!(read(text, 8), Ok(Trace { jobs: vec![job(10, 4, 5, 0), job(20, 2, 50, 7)], left_out: 2 }));
    }

    #[test]
    fn names_the_line_that_it_cannot_read() {
        assert_eq!(read("\n1 2 3", 8), Err(Error::Short(2)));
        for bad in ["x", "NaN", "1e30"] {
            let text = format!("1 {bad} 0 5 1 -1 -1 1 50 -1 1 7");
            assert_eq!(read(&text, 8), Err(Error::Number { line: 1, field: 2 }));
        }
    }
}
