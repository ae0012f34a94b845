SELECT * FROM joined;
SELECT * FROM with_member;
SELECT * FROM nested;
