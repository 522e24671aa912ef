import com.fasterxml.jackson.databind.JsonNode;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.InputStream;
import java.io.OutputStream;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.utils.internals.Exit;

/** Runs one of Kafka's tools in this JVM, as though it had a process to itself. */
final class Tools {
    /** Unwinds a tool that asked to exit. */
    private static final class Exited extends Error {
        private static final long serialVersionUID = 1;
    }

    private final List<Runnable> shutdownHooks = new ArrayList<>();
    private Integer status;

    private Tools() {}

    static Map<String, Object> run(JsonNode request) throws ReflectiveOperationException {
        InputStream in = System.in;
        PrintStream out = System.out;
        PrintStream err = System.err;
        var output = new ByteArrayOutputStream();
        var capture = new PrintStream(output, true, StandardCharsets.UTF_8);
        System.setIn(new ByteArrayInputStream(request.get("stdin").asText().getBytes(StandardCharsets.UTF_8)));
        printTo(capture);
        try {
            var arguments = Driver.JSON.convertValue(request.get("arguments"), String[].class);
            int status = new Tools().callMain(Class.forName(request.get("main").asText()), arguments);
            return Map.of("status", status, "output", output.toString(StandardCharsets.UTF_8));
        } finally {
            System.setIn(in);
            System.setOut(out);
            System.setErr(err);
        }
    }

    private int callMain(Class<?> tool, String[] arguments) throws ReflectiveOperationException {
        PrintStream capture = System.out;
        Exit.setShutdownHookAdder((name, hook) -> shutdownHooks.add(hook));
        Exit.setExitProcedure((code, message) -> {
            status = status == null ? code : status;
            // A tool may catch this and print it, which a process that had ended could not.
            printTo(new PrintStream(OutputStream.nullOutputStream()));
            throw new Exited();
        });
        try {
            tool.getMethod("main", String[].class).invoke(null, (Object) arguments);
        } catch (InvocationTargetException thrown) {
            if (status == null) {
                System.err.println(thrown.getCause());
                status = 1;
            }
        }
        printTo(capture);
        shutdownHooks.forEach(Runnable::run);
        return status == null ? 0 : status;
    }

    private static void printTo(PrintStream stream) {
        System.setOut(stream);
        System.setErr(stream);
    }
}
