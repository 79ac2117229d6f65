"""The intermediate representation (IR): whole-array values in structured control flow."""
