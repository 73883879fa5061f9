//! Recognises the chains that kube-proxy creates for each Service and for each of its pods.
//!
//! They can be nearly all of a host's rules, and every packet that enters one is sent on to a pod. So the parsers
//! leave them out, and treat a jump to one as sending the packet elsewhere (`StopReason::Diverted`).

/// The name of kube-proxy's table in nftables mode.
pub const TABLE: &str = "kube-proxy";

/// Whether `chain` in `table` is kube-proxy's chain for one Service or one pod.
pub fn is_kube_proxy_service_chain(table: &str, chain: &str) -> bool {
    let starts_with_any = |prefixes: &[&str]| prefixes.iter().any(|prefix| chain.starts_with(prefix));
    match table {
        "nat" => starts_with_any(&["KUBE-SVC-", "KUBE-SVL-", "KUBE-SEP-"]),
        // The slash rules out `service-endpoints-check`, which belongs to no single Service.
        TABLE => starts_with_any(&["service-", "endpoint-"]) && chain.contains('/'),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use crate::firewall::test_fixtures::{
        NO_IPSETS, NO_NFT_TEXT_OUTPUT, inbound_verdict, iptables_ruleset, nft_ruleset,
    };

    #[test]
    fn in_iptables_a_service_chain_is_left_out_and_the_rule_that_jumps_to_it_is_named() {
        let text =
            "*nat\n:KUBE-SVC-A -\n-A PREROUTING -p tcp --dport 80 -j KUBE-SVC-A\n-A KUBE-SVC-A -j KUBE-SEP-B\nCOMMIT";
        let ruleset = iptables_ruleset(text, NO_IPSETS);

        assert_eq!(ruleset.tables[0].chains.len(), 1);
        assert_eq!(ruleset.tables[0].omitted_rule_count, 1);
        let verdict = inbound_verdict(&ruleset, 80);
        assert!(verdict.starts_with("uncertain: iptables-nft table nat, chain PREROUTING, rule 1"));
        assert_eq!(inbound_verdict(&ruleset, 22), "open");
    }

    #[test]
    fn in_nftables_only_the_chain_of_a_single_service_is_left_out() {
        for (chain, chain_count, expected) in [
            ("service-A-default/web/tcp/", 1, "uncertain"),
            ("service-endpoints-check", 2, "dropped"),
        ] {
            let json = serde_json::json!({"nftables": [
                {"table": {"family": "ip", "name": "kube-proxy"}},
                {"chain": {"family": "ip", "table": "kube-proxy", "name": "in", "hook": "input", "prio": 0}},
                {"chain": {"family": "ip", "table": "kube-proxy", "name": chain}},
                {"rule": {"family": "ip", "table": "kube-proxy", "chain": "in", "expr": [{"jump": {"target": chain}}]}},
                {"rule": {"family": "ip", "table": "kube-proxy", "chain": chain, "expr": [{"drop": null}]}},
            ]});
            let ruleset = nft_ruleset(&json.to_string(), NO_NFT_TEXT_OUTPUT);

            assert_eq!(ruleset.tables[0].chains.len(), chain_count);
            let verdict = inbound_verdict(&ruleset, 22);
            assert!(verdict.starts_with(expected), "{verdict}");
        }
    }
}
