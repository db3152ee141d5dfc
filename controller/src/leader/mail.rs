//! Mail about jobs, through the site's program.
//!
//! Only the leader that proposed a change sends its mail, and only once the change is committed. So no
//! mail is sent twice, and a leader's crash can lose some.

use std::process::Stdio;
use std::time::Duration;

use berth_proto::{self as pb, JobState, MailType};
use berth_slurm::env::{self, Environment};
use berth_slurm::text::printable;
use berth_slurm::values::{format_elapsed, state_name};
use berth_state::{Job, State};
use futures_util::StreamExt;
use tokio::process::Command;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

const TIME_LIMIT: Duration = Duration::from_secs(60);
const AT_ONCE: usize = 4;
const MAX_WAITING: usize = 100_000;

pub struct Letter {
    program: String,
    to: String,
    subject: String,
    environment: Vec<u8>,
}

fn span(ms: u64) -> String {
    format_elapsed(ms / 1000)
}

impl Letter {
    /// In Slurm's words, which mail filters and wrappers of the mail program parse.
    pub fn about(state: &State, job: &Job, kind: MailType) -> Option<Self> {
        let (site, mail) = (state.site(), job.spec.mail.as_deref()?);
        let settings = Some(&site.node_settings).filter(|settings| !settings.mail_program.is_empty())?;
        let whole = state.array(job.origin()).filter(|_| !mail.wants(MailType::ArrayTasks));
        let who = match (&job.array, whole) {
            (None, _) => format!("Job_id={}", job.id),
            (Some(part), Some(_)) => format!("Array Summary Job_id={}_* ({})", part.id, part.id),
            (Some(_), None) => format!("Array Task Job_id={job} ({})", job.id),
        };
        let end = job.end.unwrap_or(state.time());
        let run_time =
            span(job.start.map_or(0, |start| end.ms_since(start)).saturating_sub(job.suspended_ms(end)));
        let outcome = match whole {
            Some(array) if array.failed.is_empty() => {
                format!(", {}, ExitCode [0-0]", state_name(JobState::Completed))
            }
            Some(array) if array.succeeded.is_empty() => {
                format!(", FAILED, MaxExitCode [{}]", array.worst_status)
            }
            Some(array) => format!(", Mixed, MaxExitCode [{}]", array.worst_status),
            None => {
                let code = job.exit.as_ref().map_or(0, |exit| exit.code);
                format!(", Run time {run_time}, {}, ExitCode {code}", state_name(job.state))
            }
        };
        let ran = format!(", Run time {run_time}");
        let (event, detail) = match kind {
            MailType::Begin => ("Began", format!(", Queued time {}", span(job.start?.ms_since(job.submit)))),
            MailType::End => ("Ended", outcome),
            MailType::Fail => ("Failed", outcome),
            MailType::Requeue => ("Requeued", ran),
            MailType::InvalidDepend => ("Invalid dependency", String::new()),
            MailType::TimeLimit => ("Reached time limit", ran),
            MailType::TimeLimit90 => ("Reached 90% of time limit", ran),
            MailType::TimeLimit80 => ("Reached 80% of time limit", ran),
            MailType::TimeLimit50 => ("Reached 50% of time limit", ran),
            MailType::ArrayTasks => return None,
        };
        let mut variables = Environment::default();
        let nodes: Vec<_> = job.nodes().map(|node| site.node_name(node).to_owned()).collect();
        variables.describe_for_hooks(&job.into(), &nodes);
        variables.set_bytes("PATH", b"/usr/local/bin:/usr/bin:/bin:/usr/sbin");
        variables.set_bytes("SLURM_CLUSTER_NAME", site.name().as_bytes());
        variables.set_bytes("SLURM_JOB_STATE", state_name(job.state).as_bytes());
        variables.set_bytes("SLURM_JOB_MAIL_TYPE", event.as_bytes());
        variables.set_bytes("SLURM_JOB_RUN_TIME", run_time.as_bytes());
        Some(Self {
            program: settings.mail_program.clone(),
            to: addressees(mail, &job.owner, &settings.mail_domain),
            subject: format!("Slurm {who} Name={} {event}{detail}", printable(&job.spec.name)),
            environment: variables.over(b""),
        })
    }

    async fn send(self) {
        let mut command = Command::new(&self.program);
        command.args(["-s", &self.subject, &self.to]).env_clear().current_dir("/").kill_on_drop(true);
        command.envs(env::entries(&self.environment).filter_map(env::split));
        let cause = match tokio::time::timeout(TIME_LIMIT, command.stdin(Stdio::null()).status()).await {
            Ok(Ok(status)) if status.success() => return,
            Ok(Ok(status)) => status.to_string(),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "it was killed at its time limit".into(),
        };
        tracing::warn!(program = self.program, to = self.to, "mail was not sent: {cause}");
    }
}

fn addressees(mail: &pb::Mail, owner: &pb::User, domain: &str) -> String {
    let names = if mail.to.is_empty() { &owner.name } else { &mail.to };
    let complete = |name: &str| {
        if domain.is_empty() || name.contains('@') { name.into() } else { format!("{name}@{domain}") }
    };
    names.split(',').map(complete).collect::<Vec<String>>().join(",")
}

/// Takes letters without ever waiting. Those that it holds are sent even after it is dropped.
pub struct PostOffice(mpsc::Sender<Letter>);

impl PostOffice {
    pub fn open() -> Self {
        let (sender, letters) = mpsc::channel(MAX_WAITING);
        tokio::spawn(ReceiverStream::new(letters).for_each_concurrent(AT_ONCE, Letter::send));
        Self(sender)
    }

    pub fn post(&self, letter: Letter) {
        if self.0.try_send(letter).is_err() {
            tracing::warn!("mail was not sent: {MAX_WAITING} are waiting already");
        }
    }
}
