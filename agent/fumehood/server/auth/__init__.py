"""Who is calling, whether they may, and how much they have used."""
