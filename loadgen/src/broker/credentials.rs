//! A throwaway certificate and password for the brokers that loadgen starts.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use clap::{Args, Command, FromArgMatches};
use ringmill::client::SecurityFlags;

use crate::client;
use crate::error::{Error, Result};

const USER: &str = "loadgen";

/// Writes the files to `dir`, has this process's connections use them, and returns the broker's
/// flags.
pub(super) fn prepare(dir: &Path, uses_tls: bool, logs_in: bool) -> Result<Vec<OsString>> {
    let write = |name: &str, text: String| {
        let path = dir.join(name);
        fs::write(&path, text).map_err(Error::writing(&path))?;
        Result::Ok(path.into_os_string())
    };
    let (mut own, mut brokers) = (Vec::<OsString>::new(), Vec::<OsString>::new());
    if uses_tls {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])
            .map_err(|error| Error::Broker(format!("cannot make a certificate: {error}")))?;
        let certificate = write("tls.crt", made.cert.pem())?;
        let key = write("tls.key", made.signing_key.serialize_pem())?;
        own.extend(["--tls-ca".into(), certificate.clone()]);
        brokers.extend(["--tls-cert".into(), certificate, "--tls-key".into(), key]);
    }
    if logs_in {
        let password = write("password", format!("{:032x}", fastrand::u128(..)))?;
        own.extend([
            "--user".into(),
            USER.into(),
            "--password-file".into(),
            password.clone(),
        ]);
        brokers.extend(
            [
                "--auth",
                "sasl",
                "--admin-user",
                USER,
                "--admin-password-file",
            ]
            .map(Into::into),
        );
        brokers.push(password);
    }
    let parser = SecurityFlags::augment_args(Command::new("loadgen")).no_binary_name(true);
    let flags =
        (parser.try_get_matches_from(own)).and_then(|it| SecurityFlags::from_arg_matches(&it));
    client::secure_with(&flags.map_err(|error| Error::Settings(error.to_string()))?)?;
    Ok(brokers)
}
