//! The cookies and query parameters that `ignore_trackers` stands for.
//!
//! Scripts in the browser, advertisers and CDNs set and read these. A name that applications also
//! use for themselves, such as `ref` or `id`, does not belong here, and neither does a cookie
//! that grants access.

#[rustfmt::skip]
pub(crate) fn is_cookie(name: &[u8]) -> bool {
    const PREFIXES: &[&str] = &[
        // Google.
        "_ga_", "_gat_", "_gac_", "_gcl_", "_dc_gtm_", "__utm",
        // Hotjar, Matomo, Segment, Amplitude, Heap, Snowplow and Adobe.
        "_hj", "_pk_", "ajs_", "AMP_", "_hp2_", "_sp_id.", "_sp_ses.", "AMCV_", "AMCVS_",
        // Imperva.
        "incap_ses_", "visid_incap_", "nlbi_",
    ];
    let is_named = matches!(
        name,
        b"_ga" | b"_gid" | b"_gat" | b"__gads" | b"__gpi" | b"__eoi" | b"FPID" | b"FPLC" | b"FPAU"
        // Meta, Microsoft, TikTok, Pinterest, Snap, Reddit, LinkedIn, Criteo and Yandex.
        | b"_fbp" | b"_fbc" | b"_uetsid" | b"_uetvid" | b"_uetmsclkid" | b"_clck" | b"_clsk"
        | b"_ttp" | b"_tt_enable_cookie" | b"_pin_unauth" | b"_epik" | b"_scid" | b"_rdt_uuid"
        | b"li_fat_id" | b"cto_bundle" | b"_ym_uid" | b"_ym_d" | b"_ym_isad" | b"_ym_visorc"
        // HubSpot, Marketo, Klaviyo, Adobe, Datadog and Application Insights.
        | b"__hstc" | b"__hssc" | b"__hssrc" | b"hubspotutk" | b"_mkto_trk" | b"__kla_id"
        | b"s_cc" | b"s_sq" | b"s_vi" | b"s_fid" | b"_dd_s" | b"ai_user" | b"ai_session"
        // Cloudflare, Akamai, and the balancers of AWS, Google and Azure.
        | b"__cf_bm" | b"_cfuvid" | b"__cflb" | b"__cfruid" | b"__cfduid" | b"cf_clearance"
        | b"ak_bmsc" | b"bm_sv" | b"bm_sz" | b"bm_mi" | b"_abck"
        | b"AWSALB" | b"AWSALBCORS" | b"AWSALBTG" | b"AWSALBTGCORS" | b"AWSELB" | b"AWSELBCORS"
        | b"GCLB" | b"ARRAffinity" | b"ARRAffinitySameSite"
    );
    // Mixpanel and PostHog put a project's id in the middle.
    let has_suffix = name.ends_with(b"_mixpanel") || name.ends_with(b"_posthog");
    is_named || has_suffix || has_prefix(name, PREFIXES)
}

#[rustfmt::skip]
pub(crate) fn is_parameter(name: &[u8]) -> bool {
    let is_named = matches!(
        name,
        b"gclid" | b"gclsrc" | b"gbraid" | b"wbraid" | b"dclid" | b"srsltid" | b"_ga" | b"_gl"
        | b"gad_source" | b"gad_campaignid"
        // Other advertisers.
        | b"fbclid" | b"igshid" | b"igsh" | b"msclkid" | b"ttclid" | b"twclid" | b"yclid"
        | b"li_fat_id" | b"epik" | b"ScCid" | b"rdt_cid" | b"irclickid" | b"s_kwcid" | b"ef_id"
        // Mail and marketing.
        | b"mc_cid" | b"mc_eid" | b"mkt_tok" | b"_kx" | b"_hsenc" | b"_hsmi" | b"__hstc"
        | b"__hssc" | b"__hsfp" | b"pk_campaign" | b"pk_kwd" | b"pk_source" | b"pk_medium"
    );
    is_named || has_prefix(name, &["utm_", "mtm_", "hsa_", "__cf_chl_"])
}

fn has_prefix(name: &[u8], prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
}
