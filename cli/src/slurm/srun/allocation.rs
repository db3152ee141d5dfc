//! A job without a script, which lasts as long as the `srun` or `salloc` that made it.

use std::ops::ControlFlow;
use std::time::Duration;

use berth_proto::{self as pb, JobState, change, directive, notice, query_request, write_request};
use berth_slurm::env::Environment;
use berth_slurm::options::Options;
use berth_slurm::refusal;
use berth_slurm::text::printable;
use tokio::time::{sleep, timeout};

use super::session::{News, Session, call};
use super::signals::{Signals, status_of};
use crate::slurm::Error;

/// How long a grant may take before the user is told that the job is queued.
const PROMPT: Duration = Duration::from_millis(300);
const RELEASE_PATIENCE: Duration = Duration::from_secs(60);

pub struct Allocation {
    pub job: u64,
    command: &'static str,
    quiet: bool,
    session: Session,
    /// The node that holds it, and its variables, once it is granted.
    grant: Option<(String, Vec<u8>)>,
    /// False once it is being given up, when any failure has been told.
    is_awaited: bool,
    is_over: bool,
}

impl Allocation {
    /// `lead` begins the message for a failure.
    pub async fn request(
        command: &'static str,
        lead: &str,
        mut request: pb::JobRequest,
        quiet: bool,
    ) -> Result<Self, Error> {
        let mut session = Session::open(lead).await?;
        request.spec.get_or_insert_default().client = Some(session.rendezvous.clone().into());
        let submit = write_request::Kind::Submit(pb::Submit { request: Some(request), ..Default::default() });
        let reply =
            call(|cluster| cluster.write(submit)).await.map_err(|error| Error::cluster(lead, error))?;
        if let Some(refusal) = reply.refusals.first() {
            return Err(Error::new(format!("{lead}{}", refusal::describe(refusal))));
        }
        session.own(reply.job, None);
        Ok(Self { job: reply.job, command, quiet, session, grant: None, is_awaited: true, is_over: false })
    }

    pub fn note(&self, text: impl std::fmt::Display) {
        if !self.quiet {
            Error::note(text).report(self.command);
        }
    }

    /// Waits for the job to start, and returns its variables.
    pub async fn granted(&mut self, options: &Options, signals: &mut Signals) -> Result<Vec<u8>, Error> {
        let (job, mut is_queued) = (self.job, false);
        let mut queued = std::pin::pin!(async {
            sleep(PROMPT).await;
            while !is_pending(job).await {
                sleep(10 * PROMPT).await;
            }
        });
        let mut impatience = std::pin::pin!(sleep(
            options.step.immediate_s.map_or(Duration::MAX, |s| Duration::from_secs(s.into()))
        ));
        let failure = loop {
            tokio::select! {
                news = self.session.next() => self.hear(news),
                () = &mut queued, if !is_queued => {
                    is_queued = true;
                    self.note(format_args!("job {job} queued and waiting for resources"));
                }
                () = &mut impatience, if is_queued => {
                    break Error::new("Unable to allocate resources: Requested nodes are busy").with_code(super::busy_code());
                }
                signal = signals.ending() => break Error::note(format!("Job allocation {job} has been revoked")).with_code(status_of(signal)),
            }
            if self.is_over {
                return Err(Error::new(format!("Job allocation {job} has been revoked")));
            }
            if let Some((_, variables)) = &self.grant {
                is_queued.then(|| self.note(format_args!("job {job} has been allocated resources")));
                return Ok(variables.clone());
            }
        };
        // The agent would do this too, but only once this process has gone.
        let jobs = vec![pb::JobRef { id: job, tasks: Vec::new() }];
        let cancel =
            pb::Change { kind: Some(change::Kind::Cancel(pb::JobFilter { jobs, ..Default::default() })) };
        timeout(10 * PROMPT, call(|cluster| cluster.write(write_request::Kind::Change(cancel)))).await.ok();
        self.is_over = true;
        Err(failure)
    }

    fn hear(&mut self, news: News) {
        match news {
            News::Notice(node, notice::Kind::Granted(variables)) => {
                self.grant = Some((node, Environment::granted(&variables)));
                self.session.settle();
            }
            News::Notice(_, notice::Kind::Revoked(true)) if self.command == "salloc" => {
                self.note(format_args!(
                    "Job {} has exceeded its time limit and its allocation has been revoked.",
                    self.job
                ));
                self.is_over = true;
            }
            News::Over(end) if !end.failure.is_empty() && self.is_awaited => {
                Error::new(printable(&end.failure)).report(self.command);
                self.is_over = true;
            }
            News::Notice(..) | News::Over(_) => self.is_over = true,
        }
    }

    /// Returns when the job has been ended from outside. Dropping the future loses nothing.
    pub async fn revoked(&mut self) {
        while !self.is_over {
            let news = self.session.next().await;
            self.hear(news);
        }
    }

    /// Gives the node that holds the job its last directive, and waits until it has it.
    pub async fn leave(mut self, last: directive::Kind, signals: &mut Signals) {
        self.is_awaited = false;
        let mut last = Some(last);
        let deliver = async {
            while !self.is_over {
                if let Some((node, _)) = &self.grant {
                    last.take().into_iter().for_each(|last| self.session.send(node, last));
                }
                let news = self.session.next().await;
                self.hear(news);
            }
        };
        tokio::select! {
            _ = timeout(RELEASE_PATIENCE, deliver) => {}
            _ = signals.ending() => {}
        }
        self.session.close().await;
    }
}

async fn is_pending(job: u64) -> bool {
    let jobs = vec![pb::JobRef { id: job, tasks: Vec::new() }];
    let query = pb::QueryRequest {
        filter: Some(pb::JobFilter { jobs, states: vec![JobState::Pending.into()], ..Default::default() }),
        columns: vec!["raw_id".into()],
        table: Some(query_request::Table::Queue(pb::QueueTable::default())),
        ..Default::default()
    };
    let ask = |cluster: berth_client::Local| {
        let mut found = false;
        cluster.query(query, |rows| {
            found |= !rows.cells.is_empty();
            ControlFlow::Continue(())
        })?;
        Ok(found)
    };
    call(ask).await.unwrap_or(false)
}
