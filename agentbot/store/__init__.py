"""All SQL. Each query is a plain function of a transaction, written once for SQLite and PostgreSQL."""
