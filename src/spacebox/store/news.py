"""What a transaction has to tell its own process once it has been committed."""

from sqlalchemy import Connection

KEY = "news"


def tell(db: Connection, item: object) -> None:
    db.info.get(KEY, []).append(item)
