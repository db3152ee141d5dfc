//! Messages preceded by their length, on an agent's sockets for supervisors and streams, and in claim files.

use std::io::{self, Read};

use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt};

const HEADER_BYTES: usize = 4;
/// Room for the largest order, and for the variables that the agent adds.
const MAX_BYTES: usize = 2 * berth_proto::MAX_MESSAGE_BYTES;

pub fn encode(message: &impl Message) -> Vec<u8> {
    let length = message.encoded_len();
    let mut frame = Vec::with_capacity(HEADER_BYTES + length);
    frame.extend(u32::try_from(length).unwrap_or(u32::MAX).to_le_bytes());
    // Encoding fails only for want of room, and a Vec grows.
    message.encode(&mut frame).ok();
    frame
}

pub fn read<M: Message + Default>(mut source: impl Read) -> io::Result<M> {
    let mut header = [0; HEADER_BYTES];
    source.read_exact(&mut header)?;
    let mut body = room_for(header, MAX_BYTES)?;
    source.read_exact(&mut body)?;
    Ok(M::decode(body.as_slice())?)
}

pub async fn receive<M: Message + Default>(source: impl AsyncRead + Unpin) -> io::Result<M> {
    receive_within(source, MAX_BYTES).await
}

/// For a source that any user may write to.
pub async fn receive_within<M: Message + Default>(
    mut source: impl AsyncRead + Unpin,
    most_bytes: usize,
) -> io::Result<M> {
    let mut header = [0; HEADER_BYTES];
    source.read_exact(&mut header).await?;
    let mut body = room_for(header, most_bytes)?;
    source.read_exact(&mut body).await?;
    Ok(M::decode(bytes::Bytes::from(body))?)
}

fn room_for(header: [u8; HEADER_BYTES], most_bytes: usize) -> io::Result<Vec<u8>> {
    match u32::from_le_bytes(header) as usize {
        length if length <= most_bytes => Ok(vec![0; length]),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}
