//! Which changes of a job its owner hears of. Each is one event of one command, and so happens once.

use std::sync::Arc;

use berth_proto::{self as pb, Cause, JobState, MailType, Refusal};

use super::{Event, Step};
use crate::{Array, Job};

const MAX_ADDRESS_BYTES: usize = 1024;

/// The mail program runs with a controller's rights, and would take other texts for options, files or commands.
pub(super) fn check(mail: &pb::Mail) -> Result<(), Refusal> {
    let is_plain = |address: &str| {
        address.starts_with(|first: char| first.is_alphanumeric() || first == '_')
            && address.chars().all(|each| each.is_alphanumeric() || "@._+-=%".contains(each))
    };
    if mail.to.is_empty() || mail.to.len() <= MAX_ADDRESS_BYTES && mail.to.split(',').all(is_plain) {
        return Ok(());
    }
    Err(Refusal::new(Cause::InvalidRequest, "--mail-user takes plain addresses, separated by commas"))
}

impl Step<'_> {
    /// Sends the first of these kinds that the job asks for.
    pub(super) fn mail(&mut self, job: &Arc<Job>, kinds: &[MailType]) {
        let Some(mail) = &job.spec.mail else { return };
        let kind = kinds.iter().find(|&&kind| mail.wants(kind));
        self.events.extend(kind.map(|&kind| Event::Mail(job.clone(), kind)));
    }

    /// The array that mail speaks of in place of this task, if any.
    fn whole_array(&self, job: &Job) -> Option<&Array> {
        let mail = job.spec.mail.as_deref().filter(|mail| !mail.wants(MailType::ArrayTasks));
        self.state.array(mail.and(job.array.as_ref())?.id)
    }

    pub(super) fn mail_start(&mut self, job: &Arc<Job>) {
        let is_first = self.whole_array(job).is_none_or(|array| !array.has_begun);
        if let Some(array) = job.array.as_ref().and_then(|part| self.state.arrays.get_mut(&part.id)) {
            array.has_begun = true;
        }
        if is_first {
            self.mail(job, &[MailType::Begin]);
        }
    }

    pub(super) fn mail_end(&mut self, job: &Arc<Job>) {
        let kinds: &[_] = match (self.whole_array(job), job.state) {
            (Some(array), _) if !array.has_ended() => &[],
            (Some(array), _) if array.failed.is_empty() => &[MailType::End],
            (None, JobState::Completed) => &[MailType::End],
            (None, JobState::Timeout) => &[MailType::TimeLimit, MailType::Fail, MailType::End],
            (None, JobState::Cancelled) => &[MailType::End, MailType::Fail],
            _ => &[MailType::Fail, MailType::End],
        };
        self.mail(job, kinds);
    }
}
