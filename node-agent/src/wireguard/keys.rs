//! The node's private key and the preshared keys, as files in the form that `wg` uses.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use rustix::rand::{GetRandomFlags, getrandom};

use crate::{
    error::{Context, Error},
    kernel::wireguard::{Key, Secret},
    state,
};

const FILE: &str = "wireguard.key";

pub struct Keys {
    pub state_dir: PathBuf,
    pub preshared_dir: PathBuf,
}

pub fn decode(text: &str) -> Option<Key> {
    BASE64_STANDARD.decode(text.trim()).ok()?.try_into().ok()
}

/// The decoder's own error would quote a byte of the key.
fn read(path: &Path) -> io::Result<Secret> {
    decode(&fs::read_to_string(path)?).map(Secret).ok_or_else(|| io::Error::other("it is not 32 bytes in base64"))
}

impl Keys {
    /// Makes one where there is none. A damaged one is an error, since a new key would cut off every outside peer.
    pub fn private(&self) -> Result<Secret, Error> {
        let path = self.state_dir.join(FILE);
        let key = match read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => self.generate(),
            other => other,
        };
        let Secret(mut key) = key.to(format!("read or make {}", path.display()))?;
        // As the kernel does, so that its copy compares equal.
        (key[0], key[31]) = (key[0] & 0xf8, key[31] & 0x7f | 0x40);
        Ok(Secret(key))
    }

    fn generate(&self) -> io::Result<Secret> {
        let mut key = Key::default();
        getrandom(&mut key, GetRandomFlags::empty())?;
        state::replace_file(&self.state_dir, FILE, format!("{}\n", BASE64_STANDARD.encode(key)).as_bytes())?;
        Ok(Secret(key))
    }

    pub fn delete_private(&self) -> Result<(), Error> {
        match fs::remove_file(self.state_dir.join(FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other.to(format!("delete {FILE}")),
        }
    }

    pub fn preshared(&self, name: &str) -> io::Result<Secret> {
        read(&self.preshared_dir.join(name))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn keys(dir: &Path) -> Keys {
        Keys { state_dir: dir.into(), preshared_dir: dir.into() }
    }

    #[test]
    fn a_stored_key_opens_whole() {
        let stored = keys(Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures"))).private().unwrap();
        assert_eq!(&stored.0, b"\x18an example, never a real key!!@");
    }

    #[test]
    fn a_new_key_is_private_and_lasts_and_a_damaged_one_is_not_replaced() {
        let dir = tempfile::tempdir().unwrap();
        assert_eq!(keys(dir.path()).private().unwrap(), keys(dir.path()).private().unwrap());
        assert_eq!(fs::metadata(dir.path().join(FILE)).unwrap().permissions().mode() & 0o777, 0o600);
        fs::write(dir.path().join(FILE), "half a k").unwrap();
        assert!(keys(dir.path()).private().is_err());
    }
}
