//! openraft's messages in protobuf form. Each `decode` takes what a peer sent, and so can fail.

use berth_proto as pb;
use berth_storage::types::{self, Types, Vote, decode_log_id, encode_log_id};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, TransferLeaderRequest, VoteRequest,
    VoteResponse,
};
use pb::append_reply::Outcome;
use tonic::Status;

pub fn malformed(what: impl std::fmt::Display) -> Status {
    Status::invalid_argument(format!("malformed message: {what}"))
}

pub fn encode_vote(vote: Vote) -> pb::Vote {
    pb::Vote { term: vote.leader_id.term, candidate: vote.leader_id.voted_for, committed: vote.committed }
}

pub fn decode_vote(vote: Option<pb::Vote>) -> Result<Vote, Status> {
    let vote = vote.ok_or_else(|| malformed("no vote"))?;
    Ok(types::vote(vote.term, vote.candidate, vote.committed))
}

pub fn encode_append(request: AppendEntriesRequest<Types>) -> pb::AppendRequest {
    pb::AppendRequest {
        vote: Some(encode_vote(request.vote)),
        previous: request.prev_log_id.map(encode_log_id),
        entries: request.entries.into_iter().map(types::encode_entry).collect(),
        committed: request.leader_commit.map(encode_log_id),
    }
}

pub fn decode_append(request: pb::AppendRequest) -> Result<AppendEntriesRequest<Types>, Status> {
    let entries = request.entries.into_iter().map(types::decode_entry).collect::<Result<_, _>>();
    Ok(AppendEntriesRequest {
        vote: decode_vote(request.vote)?,
        prev_log_id: request.previous.map(decode_log_id),
        entries: entries.map_err(malformed)?,
        leader_commit: request.committed.map(decode_log_id),
    })
}

pub fn encode_append_reply(result: AppendResult<Types>) -> pb::AppendReply {
    let outcome = match result {
        Ok(matched) => matched.map(|id| Outcome::Matched(encode_log_id(id))),
        Err(AppendError::HigherVote(vote)) => Some(Outcome::HigherVote(encode_vote(vote))),
        Err(AppendError::Conflict { log_id, hint }) => Some(Outcome::Conflict(pb::LogConflict {
            missing: Some(encode_log_id(log_id)),
            samples: hint.into_iter().flat_map(|hint| hint.log_ids).map(encode_log_id).collect(),
        })),
    };
    pb::AppendReply { outcome }
}

pub fn decode_append_reply(reply: pb::AppendReply) -> Result<AppendResult<Types>, Status> {
    Ok(match reply.outcome {
        None => Ok(None),
        Some(Outcome::Matched(id)) => Ok(Some(decode_log_id(id))),
        Some(Outcome::HigherVote(vote)) => Err(AppendError::HigherVote(decode_vote(Some(vote))?)),
        Some(Outcome::Conflict(pb::LogConflict { missing, samples })) => Err(AppendError::Conflict {
            log_id: decode_log_id(missing.ok_or_else(|| malformed("a conflict with no entry"))?),
            hint: Some(samples)
                .filter(|samples| !samples.is_empty())
                .map(|samples| ConflictHint::new(samples.into_iter().map(decode_log_id).collect())),
        }),
    })
}

pub fn encode_vote_request(request: VoteRequest<Types>, pre_vote: bool) -> pb::VoteRequest {
    pb::VoteRequest {
        vote: Some(encode_vote(request.vote)),
        last: request.last_log_id.map(encode_log_id),
        handed_over_by: request.leadership_transfer_from.map(encode_vote),
        pre_vote,
    }
}

pub fn decode_vote_request(request: pb::VoteRequest) -> Result<VoteRequest<Types>, Status> {
    Ok(VoteRequest {
        vote: decode_vote(request.vote)?,
        last_log_id: request.last.map(decode_log_id),
        leadership_transfer_from: decode_vote(request.handed_over_by).ok(),
    })
}

pub fn encode_vote_reply(response: VoteResponse<Types>, clock_ms: i64) -> pb::VoteReply {
    pb::VoteReply {
        vote: Some(encode_vote(response.vote)),
        granted: response.vote_granted,
        last: response.last_log_id.map(encode_log_id),
        clock_ms,
    }
}

pub fn decode_vote_reply(reply: pb::VoteReply) -> Result<VoteResponse<Types>, Status> {
    Ok(VoteResponse::new(decode_vote(reply.vote)?, reply.last.map(decode_log_id), reply.granted))
}

pub fn encode_hand_over(request: &TransferLeaderRequest<Types>) -> pb::HandOverRequest {
    pb::HandOverRequest {
        from: Some(encode_vote(*request.from_leader())),
        to: *request.to_node_id(),
        last: request.last_log_id().copied().map(encode_log_id),
    }
}

pub fn decode_hand_over(request: pb::HandOverRequest) -> Result<TransferLeaderRequest<Types>, Status> {
    Ok(TransferLeaderRequest::new(decode_vote(request.from)?, request.to, request.last.map(decode_log_id)))
}
