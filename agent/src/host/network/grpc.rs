//! Unary gRPC calls.

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite};

const UNIMPLEMENTED: &str = "12";
const MAX_REPLY: usize = 64 << 20;

pub struct Channel {
    sender: h2::client::SendRequest<Bytes>,
    package_url: String,
}

impl Channel {
    /// `package_url` stands before each method's name, as `http://localhost/runtime.v1` does.
    pub async fn open(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, package_url: &str) -> Result<Self> {
        let (sender, driver) = h2::client::handshake(stream).await?;
        tokio::spawn(driver);
        Ok(Self {
            sender,
            package_url: package_url.to_owned(),
        })
    }

    /// `None` if the server lacks the method.
    pub async fn call<T: Message + Default>(&self, method: &str, request: impl Message) -> Result<Option<T>> {
        let head = http::Request::post(format!("{}.{method}", self.package_url))
            .header("content-type", "application/grpc")
            .header("te", "trailers");
        let (response, mut body) = self.sender.clone().ready().await?.send_request(head.body(())?, false)?;
        let message = request.encode_to_vec();
        // A server that lacks the method may close the stream first; its answer still says so.
        let _ = body.send_data(
            [&[0][..], &u32::try_from(message.len())?.to_be_bytes(), &message]
                .concat()
                .into(),
            true,
        );
        let (head, mut stream) = response.await?.into_parts();
        let mut reply = Vec::new();
        let mut outcome = head.headers;
        if !outcome.contains_key("grpc-status") {
            while let Some(chunk) = stream.data().await.transpose()? {
                stream.flow_control().release_capacity(chunk.len())?;
                reply.extend(chunk);
                ensure!(
                    reply.len() <= MAX_REPLY,
                    "its answer is larger than {} MiB",
                    MAX_REPLY >> 20
                );
            }
            outcome = stream.trailers().await?.unwrap_or_default();
        }
        let field = |name| {
            outcome
                .get(name)
                .and_then(|value| value.to_str().ok())
                .unwrap_or_default()
        };
        match field("grpc-status") {
            "0" => Ok(Some(T::decode(reply.get(5..).context("its answer is cut short")?)?)),
            UNIMPLEMENTED => Ok(None),
            _ => bail!("{method} failed: {}", field("grpc-message")),
        }
    }
}
