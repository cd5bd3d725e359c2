//! What all routes have in common in the OpenAPI document.

use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{self, Content, Ref, ResponseBuilder};

use super::problem::{MEDIA_TYPE, Problem};

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Vinelog gateway",
        description = "Logs, values and mail, signed, encrypted and verified with the keys of the gateway's owner.",
    ),
    components(schemas(Problem)),
    security(("token" = [])),
)]
struct Api;

pub(super) fn base() -> openapi::OpenApi {
    Api::openapi()
}

pub(super) fn finish(mut document: openapi::OpenApi) -> String {
    let token = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", token);
    for path in document.paths.paths.values_mut() {
        for operation in [&mut path.get, &mut path.put, &mut path.post, &mut path.delete].into_iter().flatten() {
            for (statuses, description) in [("4XX", "The request is refused"), ("5XX", "It cannot be served now")] {
                let content = Content::new(Some(Ref::from_schema_name("Problem")));
                let response = ResponseBuilder::new().description(description).content(MEDIA_TYPE, content);
                operation.responses.responses.insert(statuses.to_owned(), response.build().into());
            }
        }
    }
    document.to_pretty_json().expect("the document has only text keys")
}
