//! Where a controller serves HTTP, and with which certificate.

use std::path::Path;

use berth_controller::{HttpError, HttpServer, KeyFiles};

use super::error::{Error, Result};
use super::settings::ControllerSettings;

/// Unless `http` is set, it is this far above the controller's own port.
const PORT_OFFSET: u16 = 1000;

fn host_and_port(address: &str) -> Option<(&str, u16)> {
    address.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)))
}

pub async fn bind(settings: &ControllerSettings, file: &Path, base: &Path) -> Result<Option<HttpServer>> {
    let listen = settings.listen_address(file)?;
    let own = settings.controllers.get(&settings.id).unwrap_or(listen);
    let site = match (&settings.http_certificate, &settings.http_key) {
        (Some(certificate), Some(key)) => {
            Some(KeyFiles { certificate: base.join(certificate), key: base.join(key) })
        }
        (None, None) => None,
        _ => return Err(Error::unusable(file, "`http_certificate` and `http_key` go together")),
    };
    let usual = host_and_port(listen)
        .and_then(|(host, port)| Some(format!("{host}:{}", port.checked_add(PORT_OFFSET)?)));
    let Some(address) = settings.http.clone().or(usual).filter(|address| address != "off") else {
        return Ok(None);
    };
    let identity = base.join(&settings.identity);
    let identity = KeyFiles { certificate: identity.join("host.crt"), key: identity.join("host.key") };
    match HttpServer::bind(
        &address,
        host_and_port(own).map_or(own.as_str(), |(host, _)| host),
        site,
        identity,
    )
    .await
    {
        // A port that nobody chose must not keep the cluster from scheduling.
        Err(error @ HttpError::Listen { .. }) if settings.http.is_none() => {
            tracing::error!("{error}: set `http` to another address, or to \"off\"");
            Ok(None)
        }
        bound => Ok(Some(bound.map_err(berth_controller::Error::from)?)),
    }
}
