"""What acts between points: chambers, tendons, attachments, and the contact of MPM particles."""
