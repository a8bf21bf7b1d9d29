"""The schema, its migrations and the queries. They use nothing that PostgreSQL lacks."""
