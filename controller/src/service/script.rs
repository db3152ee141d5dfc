//! A job's script, for `scontrol write batch_script` and `sacct -B`.

use berth_proto::{self as pb, Cause};
use berth_state::State;
use tonic::Status;

use super::Services;
use super::access::Speaker;

impl Services {
    pub(super) async fn script(
        &self,
        speaker: &Speaker,
        state: &State,
        named: &pb::JobRef,
    ) -> Result<pb::Rows, Status> {
        let caller = self.caller(speaker, state).await?;
        let script = state.script_of(&caller, named).map_err(|refusal| match refusal.cause() {
            Cause::InvalidJob => Status::not_found(refusal.detail),
            Cause::Denied => Status::permission_denied(refusal.detail),
            _ => Status::invalid_argument(refusal.detail),
        })?;
        Ok(pb::Rows { script, cluster: state.site().name().into(), ..Default::default() })
    }
}
