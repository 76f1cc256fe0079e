"""Surveys: one scene in many files, labelled by independent tasks on an executor."""
