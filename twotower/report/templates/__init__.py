"""The pages' Jinja templates. All extend base.html, and share the macros of parts.html."""
