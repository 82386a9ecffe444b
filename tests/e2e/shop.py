"""A small Flask application, which test_migrating.py runs under gunicorn."""

from flask import Flask, jsonify, redirect, request, session, url_for
from flask.typing import ResponseReturnValue

app = Flask(__name__)
app.secret_key = "only for tests"
app.config["SESSION_COOKIE_SECURE"] = True

LOGIN = """<form method=post action=/login><input name=user value=alice></form>
<script>document.forms[0].submit()</script>"""

# It tries what a page may do, and tells the API what it saw.
HOME = """<script type=module>
const admin = await fetch("/admin"), me = await fetch("/me");
const body = new Blob([new Uint8Array(300000)]).stream();
const upload = await fetch("/upload", { method: "POST", body, duplex: "half" });
await fetch("/api/report", { method: "POST", body: JSON.stringify({
    url: location.href, protocol: performance.getEntriesByType("navigation")[0].nextHopProtocol,
    admin: admin.status, me: await me.json(), upload: await upload.json(),
    server: me.headers.get("Server"), hsts: me.headers.get("Strict-Transport-Security"),
}) });
</script>"""


@app.get("/")
def home() -> ResponseReturnValue:
    return HOME if "user" in session else redirect(url_for("login", _external=True))


@app.route("/login", methods=["GET", "POST"])
def login() -> ResponseReturnValue:
    if request.method == "GET":
        return LOGIN
    session["user"] = request.form["user"]
    return redirect(url_for("home", _external=True), 303)


@app.get("/me")
def me() -> ResponseReturnValue:
    return jsonify(user=session.get("user"), scheme=request.scheme)


@app.post("/upload")
def upload() -> ResponseReturnValue:
    return jsonify(stated=request.content_length, read=len(request.get_data()))


@app.get("/admin")
def admin() -> ResponseReturnValue:
    return "secret"
