//! UpdateFeatures v0-2. Each feature has one level, so only that can be asked for.

use super::api_versions::FEATURES;
use crate::config::quoted;
use crate::kafka::context::Context;
use crate::wire::ErrorCode;
use crate::wire::messages::*;

pub(in crate::kafka) async fn handle(
    _: &Context<'_>,
    request: UpdateFeaturesRequest,
    _: i16,
) -> UpdateFeaturesResponse {
    let refusal = request.feature_updates.iter().find_map(|it| {
        let level = FEATURES
            .iter()
            .find(|known| known.0 == it.feature)
            .map_or(0, |known| known.1);
        (it.max_version_level != level).then(|| {
            format!(
                "This release has only level {level} of {}.",
                quoted(&it.feature)
            )
        })
    });
    let error_code = refusal
        .as_ref()
        .map_or(ErrorCode::NONE, |_| ErrorCode::INVALID_UPDATE_VERSION);
    let done = request
        .feature_updates
        .into_iter()
        .filter(|_| refusal.is_none());
    UpdateFeaturesResponse {
        results: done
            .map(|it| UpdatableFeatureResult {
                feature: it.feature,
                ..Default::default()
            })
            .collect(),
        error_code,
        error_message: refusal,
        ..Default::default()
    }
}
