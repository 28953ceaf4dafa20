"""Keeps projects: their members, files, notes and shares, in one SQL database beside a folder of contents.

SQLAlchemy takes a while to import, so other packages import these modules only once a project is used.
"""
