import java.math.BigDecimal;
import java.sql.*;

/** Prints what the driver makes of the server at the URL that it is given. */
public class Jdbc {
    public static void main(String[] arguments) throws SQLException {
        try (Connection house = DriverManager.getConnection(arguments[0])) {
            house.createStatement().execute("CREATE TABLE paid (id BIGINT, amount DECIMAL(18,2), at TIMESTAMP, day DATE, note STRING)");
            house.setAutoCommit(false);
            PreparedStatement insert = house.prepareStatement("INSERT INTO paid VALUES (?, ?, ?, ?, ?)");
            for (int id = 1; id <= 8; id++) {
                insert.setLong(1, id);
                insert.setBigDecimal(2, new BigDecimal("-10000.25").multiply(new BigDecimal(id)));
                insert.setTimestamp(3, Timestamp.valueOf("2024-08-18 09:00:00.5"));
                insert.setDate(4, Date.valueOf("2024-08-18"));
                insert.setString(5, id == 8 ? "it's \\" : null);
                insert.addBatch();
            }
            System.out.println(java.util.Arrays.stream(insert.executeBatch()).sum());
            // By now the driver has asked the server to describe it.
            insert.setLong(1, 9);
            System.out.println(insert.executeUpdate());
            house.commit();

            // From the fifth run the driver prepares it on the server, and asks for binary.
            PreparedStatement find = house.prepareStatement("SELECT * FROM paid WHERE id = ? AND day = ?");
            for (int id = 1; id <= 8; id++) {
                find.setLong(1, id);
                find.setDate(2, Date.valueOf("2024-08-18"));
                ResultSet row = find.executeQuery();
                if (row.next() && id % 7 == 1) {
                    System.out.println(row.getBigDecimal(2) + "|" + row.getTimestamp(3) + "|" + row.getDate(4) + "|" + row.getString(5));
                }
            }

            Statement paged = house.createStatement();
            paged.setFetchSize(100);
            long sum = 0;
            for (ResultSet rows = paged.executeQuery("SELECT * FROM range(50000)"); rows.next(); ) {
                sum += rows.getLong(1);
                if (sum == 0) house.createStatement().executeQuery("SELECT 1").close();
            }
            System.out.println(sum);

            DatabaseMetaData about = house.getMetaData();
            for (ResultSet rows = about.getTables(null, "default", "%", new String[] {"TABLE"}); rows.next(); ) {
                System.out.println(rows.getString("TABLE_NAME"));
            }
            for (ResultSet rows = about.getColumns(null, "default", "trade", "%"); rows.next(); ) {
                System.out.println(rows.getString("COLUMN_NAME") + " " + rows.getString("TYPE_NAME"));
            }
        }
    }
}
