"""What guards a site's people. docs/privacy.md describes each part."""
