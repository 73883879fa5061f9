//! The `cloudInit` section of the cluster file.

use joinwright_model::url::Url;

use super::values::Interval;
use crate::yaml::{Field, RawMap, sections};

sections! {
    /// The long form of `cloudInit`.
    CloudInit {
        /// The URL at which you serve the folder out/publish. Default: each bundle is embedded in the user-data.
        "bundleUrl" bundle_url: Field<Url>,
        /// Allows the user-data to contain the private key of a CA or of etcd. Use it only where no pod can read the
        /// user-data, as with a NoCloud disk. Default: false.
        "embedKeys" embed_keys: Field<bool>,
        /// Your own cloud-config, such as users and SSH keys, which is merged into the user-data.
        "config" config: Field<RawMap>,
        /// The timeout of `bootstrap`. Default: 20m.
        "timeout" timeout: Field<Interval>,
        /// Runs `bootstrap` with --repair, for reinstalled control planes. Default: false.
        "repair" repair: Field<bool>,
    }
}
