# Runs the init scripts with networking disabled, and then starts the server.
set -e
server="mysqld --user=root --datadir=/data --socket=/tmp/mysql.sock --mysqlx=off"
$server --initialize-insecure
$server --skip-networking --daemonize
mysql --execute "CREATE USER root IDENTIFIED BY '$MYSQL_ROOT_PASSWORD'; GRANT ALL ON *.* TO root WITH GRANT OPTION"
for script in /docker-entrypoint-initdb.d/*.sql; do
	mysql <"$script"
done
mysqladmin shutdown
exec $server --skip-name-resolve
