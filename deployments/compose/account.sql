-- The worker's account. Only write-back needs INSERT, UPDATE and DELETE.
CREATE USER freshet IDENTIFIED BY 'demo';
GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO freshet;
GRANT SELECT, INSERT, UPDATE, DELETE ON shop.* TO freshet;
