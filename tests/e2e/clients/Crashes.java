// Usage: Crashes URL TRUST_STORE ITEMS. Plays the client of crash_scenario.py.
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.security.MessageDigest;
import java.util.HexFormat;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;

public class Crashes {
    static HttpClient client;
    static String url;

    static CompletableFuture<byte[]> get(String target) {
        HttpRequest request = HttpRequest.newBuilder(URI.create(url + target)).build();
        return client.sendAsync(request, HttpResponse.BodyHandlers.ofByteArray()).thenApply(HttpResponse::body);
    }

    static CompletableFuture<Boolean> item(int n) {
        return get("/item?" + n).thenCompose(body -> get("/seen?" + n).thenApply(x -> new String(body).equals("" + n)));
    }

    public static void main(String[] args) throws Exception {
        System.setProperty("javax.net.ssl.trustStore", args[1]);
        System.setProperty("javax.net.ssl.trustStorePassword", "secret");
        client = HttpClient.newHttpClient();
        url = args[0];
        get("/page").join();
        var file = get("/file");
        var post = HttpRequest.newBuilder(URI.create(url + "/order")).POST(HttpRequest.BodyPublishers.ofString("one"));
        var order = client.sendAsync(post.build(), HttpResponse.BodyHandlers.discarding());
        var items = IntStream.range(0, Integer.parseInt(args[2])).mapToObj(Crashes::item).toList();
        long good = items.stream().filter(CompletableFuture::join).count();
        String sum = HexFormat.of().formatHex(MessageDigest.getInstance("SHA-256").digest(file.join()));
        get("/result?" + sum + "," + good + "," + order.join().statusCode()).join();
    }
}
