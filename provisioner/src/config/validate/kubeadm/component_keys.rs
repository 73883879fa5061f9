//! Warns about unknown top-level keys in the user's KubeletConfiguration and KubeProxyConfiguration.

use joinwright_model::{closest_match, did_you_mean_or};

use crate::yaml::{Field, Problems, RawMap};

/// The top-level keys of KubeletConfiguration, in any release from 1.30 to 1.37.
#[rustfmt::skip]
pub const KUBELET_KEYS: &[&str] = &[
    "address", "allowedUnsafeSysctls", "authentication", "authorization", "cgroupDriver", "cgroupRoot", "cgroupsPerQOS",
    "clusterDNS", "clusterDomain", "configMapAndSecretChangeDetectionStrategy", "containerLogMaxFiles",
    "containerLogMaxSize", "containerLogMaxWorkers", "containerLogMonitorInterval", "containerRuntimeEndpoint",
    "contentType", "cpuCFSQuota", "cpuCFSQuotaPeriod", "cpuManagerPolicy", "cpuManagerPolicyOptions",
    "cpuManagerReconcilePeriod", "crashLoopBackOff", "defaultPodSysctls", "enableContentionProfiling",
    "enableControllerAttachDetach", "enableDebugFlagsHandler", "enableDebuggingHandlers", "enableProfilingHandler",
    "enableServer", "enableSystemLogHandler", "enableSystemLogQuery", "enforceNodeAllocatable", "eventBurst",
    "eventRecordQPS", "evictionHard", "evictionMaxPodGracePeriod", "evictionMinimumReclaim",
    "evictionPressureTransitionPeriod", "evictionSoft", "evictionSoftGracePeriod", "failCgroupV1", "failSwapOn",
    "featureGates", "fileCheckFrequency", "hairpinMode", "healthzBindAddress", "healthzPort", "httpCheckFrequency",
    "imageGCHighThresholdPercent", "imageGCLowThresholdPercent", "imageMaximumGCAge", "imageMinimumGCAge",
    "imagePullCredentialsVerificationPolicy", "imageServiceEndpoint", "iptablesDropBit", "iptablesMasqueradeBit",
    "kernelMemcgNotification", "kubeAPIBurst", "kubeAPIQPS", "kubeReserved", "kubeReservedCgroup", "kubeletCgroups",
    "localStorageCapacityIsolation", "logging", "makeIPTablesUtilChains", "maxOpenFiles", "maxParallelImagePulls",
    "maxPods", "memoryManagerPolicy", "memoryReservationPolicy", "memorySwap", "memoryThrottlingFactor",
    "mergeDefaultEvictionSettings", "nodeLeaseDurationSeconds", "nodeStatusMaxImages", "nodeStatusReportFrequency",
    "nodeStatusUpdateFrequency", "oomScoreAdj", "podCIDR", "podLogsDir", "podPidsLimit", "podsPerCore", "port",
    "preloadedImagesVerificationAllowlist", "protectKernelDefaults", "providerID", "qosReserved", "readOnlyPort",
    "registerNode", "registerWithTaints", "registryBurst", "registryPullQPS", "reservedMemory", "reservedSystemCPUs",
    "resolvConf", "rotateCertificates", "runOnce", "runtimeRequestTimeout", "seccompDefault", "serializeImagePulls",
    "serverTLSBootstrap", "showHiddenMetricsForVersion", "shutdownGracePeriod", "shutdownGracePeriodByPodPriority",
    "shutdownGracePeriodCriticalPods", "singleProcessOOMKill", "staticPodPath", "staticPodURL", "staticPodURLHeader",
    "streamingConnectionIdleTimeout", "syncFrequency", "systemCgroups", "systemReserved", "systemReservedCgroup",
    "tlsCertFile", "tlsCipherSuites", "tlsCurvePreferences", "tlsMinVersion", "tlsPrivateKeyFile",
    "topologyManagerPolicy", "topologyManagerPolicyOptions", "topologyManagerScope", "tracing", "userNamespaces",
    "volumePluginDir", "volumeStatsAggPeriod",
];

/// The top-level keys of KubeProxyConfiguration, in any release from 1.30 to 1.37.
#[rustfmt::skip]
pub const KUBE_PROXY_KEYS: &[&str] = &[
    "bindAddress", "bindAddressHardFail", "clientConnection", "clusterCIDR", "configSyncPeriod", "conntrack",
    "detectLocal", "detectLocalMode", "enableProfiling", "featureGates", "healthzBindAddress", "hostnameOverride",
    "iptables", "ipvs", "logging", "metricsBindAddress", "mode", "nftables", "nodePortAddresses", "oomScoreAdj",
    "portRange", "showHiddenMetricsForVersion", "windowsRunAsService", "winkernel",
];

/// Warns about each top-level key that is not in `known_keys`, because kubeadm would drop it and continue.
///
/// An unknown key is not an error, because each Kubernetes release adds keys.
pub fn warn_about_unknown_keys(field: &Field<RawMap>, known_keys: &[&str], problems: &mut Problems) {
    let Some(document) = field.located() else { return };
    for entry in &document.entries {
        let key: &str = &entry.key;
        // `apiVersion` and `kind` are reserved, and get an error of their own.
        if known_keys.contains(&key) || key == "apiVersion" || key == "kind" {
            continue;
        }
        problems.add_warning(
            &entry.location(&document.location),
            "unknown key, which has no effect unless a newer Kubernetes has it",
            did_you_mean_or(
                closest_match(key, known_keys),
                "Check its spelling and its indentation.",
            ),
        );
    }
}
