//! Whether a caller may call a tool, and with which arguments and credential.

use serde_json::{Map, Value, json};

use super::Tool;
use crate::call::Caller;
use crate::config::Credential;
use crate::descriptor::Identity;
use crate::failure::Failure;
use crate::status::Status;

impl Tool {
    /// Whether the caller has the grant, the identity and the credential that a call needs.
    pub fn is_usable_by(&self, caller: &Caller) -> bool {
        let has_credential = match &self.credential {
            Some(Credential::Tenants(secrets)) => caller
                .tenant
                .as_ref()
                .is_some_and(|name| secrets.contains_key(name)),
            _ => true,
        };
        caller.tools.allows(self.name())
            && self.missing_identity(caller).is_none()
            && has_credential
    }

    /// What a call would say of the caller and the arguments, without making it. Values at the
    /// `pending` JSON pointers, such as `/order_id`, will be filled in later and are not checked.
    pub fn check(
        &self,
        arguments: &Value,
        pending: &[String],
        caller: &Caller,
    ) -> Result<(), String> {
        self.authorize(caller).map_err(|failure| failure.message)?;
        self.schema
            .validate(arguments, pending)
            .map_err(|failure| failure.message)?;
        Ok(())
    }

    /// Checks the caller's permission and the arguments, and gives the arguments with the bound
    /// ones added.
    pub(crate) fn admit(
        &self,
        arguments: &Value,
        caller: &Caller,
    ) -> Result<Map<String, Value>, Failure> {
        self.authorize(caller)?;
        let mut arguments = self.schema.validate(arguments, &[])?.clone();
        for (name, identity) in &self.descriptor.bind {
            let verified = match identity {
                Identity::Tenant => &caller.tenant,
                Identity::User => &caller.user,
            };
            arguments.insert(name.clone(), json!(verified));
        }
        Ok(arguments)
    }

    /// The secret to send for this caller, if the tool takes one.
    pub(crate) fn credential_for(&self, caller: &Caller) -> Result<Option<String>, Failure> {
        let Some(credential) = &self.credential else {
            return Ok(None);
        };
        match credential.reveal(caller.tenant.as_deref()) {
            Some(secret) => Ok(Some(secret)),
            None => Err(Failure::not_sent(
                Status::Unauthorized,
                "This caller has no credential for the tool.",
            )),
        }
    }

    fn authorize(&self, caller: &Caller) -> Result<(), Failure> {
        if !caller.tools.allows(self.name()) {
            let message = "This caller may not use the tool.";
            return Err(Failure::not_sent(Status::Denied, message));
        }
        if let Some(identity) = self.missing_identity(caller) {
            let message = format!("The tool needs a verified {identity}.");
            return Err(Failure::not_sent(Status::Denied, message));
        }
        Ok(())
    }

    fn missing_identity(&self, caller: &Caller) -> Option<&'static str> {
        if self.needs_tenant && caller.tenant.as_deref().is_none_or(str::is_empty) {
            Some("tenant")
        } else if self.needs_user && caller.user.as_deref().is_none_or(str::is_empty) {
            Some("user")
        } else {
            None
        }
    }
}
