import java.util.List;

public class Drive {
    public record Receipt(int order) {}

    static Receipt work(String behaviour) {
        if (behaviour.equals("fail")) throw new Idemtoken.NoEffect("no effect");
        System.out.println("worked");
        if (behaviour.equals("crash")) throw new IllegalStateException("crashed");
        return new Receipt(1001);
    }

    public static void main(String[] args) {
        var idem = new Idemtoken(args[0], args[1]);
        if (args[2].equals("issue")) {
            System.out.println(idem.issue("pay", "42"));
            return;
        }
        var operation = args[2].equals("key")
                ? Idemtoken.Operation.key("pay", "42", args[3])
                : Idemtoken.Operation.token("pay", "42", args[3]);
        operation = operation.fingerprint(List.of("mug")).waitMs(50).leaseSeconds(600);
        try {
            var outcome = idem.once(operation, Receipt.class, grant -> work(args[4]));
            System.out.println((outcome.replayed() ? "replayed " : "ran ") + outcome.result().order());
        } catch (Idemtoken.Refused refused) {
            System.out.println("refused " + refused.code);
        } catch (Idemtoken.Unavailable unavailable) {
            System.out.println("unavailable");
        } catch (Idemtoken.NoEffect | IllegalStateException failure) {
            System.out.println(failure.getMessage());
        }
    }
}
