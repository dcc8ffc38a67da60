"""Ordinary files of an application, with made-up secrets and with harmless look-alikes.

They are model-labelled, and the rules are fitted to them.
"""

import base64
import json
import random
import string
import uuid

_chance = random.Random(2)
_UPPER = string.ascii_uppercase + string.digits


def word(length, letters=string.ascii_letters + string.digits):
    return "".join(_chance.choices(letters, k=length))


def hexa(length):
    return word(length, "0123456789abcdef")


def blob(length):
    return base64.b64encode(_chance.randbytes(length)).decode()


def guid():
    return str(uuid.UUID(bytes=_chance.randbytes(16), version=4))


def strong(length):
    return word(length, string.ascii_letters + string.digits + "!@#%^&*-_+")


def b64(text):
    return base64.b64encode(text.encode()).decode()


def pem(label, size=600):
    body = blob(size)
    lines = [body[start : start + 64] for start in range(0, len(body), 64)]
    return "\n".join([f"-----BEGIN {label}-----", *lines, f"-----END {label}-----", ""])


def jwt():
    parts = ('{"alg":"HS256","typ":"JWT"}', '{"role":"service_role","exp":1999999999}')
    return ".".join([*(b64(part).rstrip("=") for part in parts), word(43)])


_DJANGO = string.ascii_lowercase + string.digits + "!@#$%^&*(-_=+)"
LEAKS = {
    "shop/settings.py": f"DEBUG = False\nSECRET_KEY = '{word(50, _DJANGO)}'\n",
    "shop/databases.py": "DATABASES = {\n 'default': {\n  'USER': 'shop',\n"
    f"  'PASSWORD': '{strong(14)}',\n }}\n}}\n",
    "shop/fallback.py": f'import os\nTOKEN = os.getenv("BOT_TOKEN", "{word(40)}")\n',
    "shop/typed.py": f'class Settings(BaseSettings):\n    smtp_password: str = "{word(12)}"\n',
    "shop/flask_app.py": f'app.config["SECRET_KEY"] = "{hexa(48)}"\n',
    "shop/client.py": f'headers = {{"Authorization": "Bearer {word(40)}"}}\n',
    "shop/basic.py": f'requests.get(url, auth=("deploy", "{word(18)}"))\n',
    "shop/mail.py": f'server.login("robot@shop.test", "{word(16)}")\n',
    "shop/billing.py": f'stripe.api_key = "{"sk_" + "live_"}{word(24)}"\n',
    "shop/celery.py": f'broker_url = "amqp://worker:{word(14)}@rabbit:5672//"\n',
    "shop/crypto.py": f'FERNET_KEY = b"{blob(32).replace("+", "-").replace("/", "_")}"\n',
    "shop/notify.py": f'HOOK = "https://hooks.slack.{"com"}/services/T{word(8, _UPPER)}'
    f'/B{word(10, _UPPER)}/{word(24)}"\n',
    "shop/tracking.py": f'wandb.login(key="{hexa(40)}")\n',
    "shop/telegram.py": f'bot = Bot("{word(10, "123456789")}:AA{word(33)}")\n',
    "explore.ipynb": json.dumps(
        {"cells": [{"source": [f'os.environ["COHERE_API_KEY"] = "{word(40)}"\n']}]}, indent=1
    ),
    "deploy.sh": f"#!/bin/sh\nexport PGPASSWORD={word(15)}\npsql -h db\n",
    "backup.sh": f"#!/bin/sh\nmysqldump -u root -p{word(14)} shop > /backup/shop.sql\n",
    "fetch.sh": f"curl -u admin:{word(16)} https://files.shop.test/a.zip\n",
    "upload.sh": f'curl -H "X-Api-Key: {hexa(32)}" https://api.shop.test/v1\n',
    "start.sh": f"exec worker --queue main --password {word(14)}\n",
    "Dockerfile": f"FROM python\nENV ADMIN_TOKEN {word(28)}\n",
    "Makefile": f"SONAR_TOKEN ?= {hexa(40)}\nscan:\n\tsonar\n",
    ".env.production": f"DEBUG=0\nJWT_SECRET={blob(32)}\n",
    "prod.env": "DB_USER=shop\nDB_PASS=" + "Winter" + "2023!\n",
    "alembic.ini": f"[alembic]\nsqlalchemy.url = postgresql://shop:{word(12)}@db/shop\n",
    "my.cnf": f"[client]\nuser=shop\npassword={strong(12)}\n",
    "redis.conf": f"port 6379\nrequirepass {word(24)}\n",
    "application.properties": f"spring.datasource.password={word(13)}\n",
    "secrets.toml": f'[openai]\nkey = "{"sk-"}{word(48)}"\n',
    "config.toml": f'[oauth]\nclient_id = "shop"\nclient_secret = "{word(8)}~{word(31)}"\n',
    "secret.yaml": f"kind: Secret\ndata:\n  db-password: {b64(word(15))}\n",
    "pod.yaml": f"env:\n  - name: DB_PASSWORD\n    value: {word(16)}\n",
    "values.yaml": "grafana:\n  adminUser: admin\n  adminPassword: " + "tiger-Lamp-" + "river-92\n",
    "kubeconfig": f"users:\n- name: ci\n  user:\n    client-key-data: {b64(pem('EC PRIVATE KEY'))}",
    "service-account.json": json.dumps({"private_key": pem("PRIVATE KEY")}, indent=2),
    "appsettings.json": json.dumps({"Db": f"Server=db;User Id=sa;Password={word(14)};"}),
    "kaggle.json": json.dumps({"username": "shop", "key": hexa(32)}),
    "token.json": json.dumps({"refresh_token": "1//0" + word(60), "scopes": ["drive"]}),
    "Web.config": f'<appSettings>\n <add key="MailPassword" value="{word(14)}" />\n</appSettings>',
    "tomcat-users.xml": f'<user username="admin" password="{word(12)}" roles="manager"/>\n',
    "terraform.tfvars": f'region = "eu-west-1"\ndb_master_password = "{strong(20)}"\n',
    "s3.cfg": f"[default]\naws_secret_access_key = {blob(30)}\n",
    ".npmrc": f"//packages.shop.test/:_authToken={guid()}\n",
    ".pgpass": f"db.shop.test:5432:shop:shop:{word(16)}\n",
    ".htpasswd": f"admin:$apr1${word(8)}${word(22)}\n",
    "init.sql": f"CREATE USER shop WITH PASSWORD '{word(14)}';\n",
    "static/maps.js": f'load("https://maps.shop.test/api/js?key={"AIza"}{word(35)}");\n',
    "static/db.ts": f'export const db = createClient(url, "{jwt()}");\n',
    "config.php": f"<?php\ndefine('DB_PASSWORD', '{strong(16)}');\n",
    "mailer.rb": f"settings = {{ :user_name => 'apikey', :password => '{word(30)}' }}\n",
    "main.go": f'func main() {{\n\tapiToken := "{hexa(40)}"\n}}\n',
    "id_ed25519": pem("OPENSSH PRIVATE KEY", 300),
    "secrets/db_password.txt": word(24) + "\n",
    "NOTES.md": f"Staging login\n\n- user: admin\n- password: `{word(14)}`\n",
    "download.txt": f"https://shop.blob.test/m.zip?sv=2022-11-02&sp=r&sig={word(43)}%3D\n",
    "wg0.conf": f"[Interface]\nPrivateKey = {blob(32)}\nAddress = 10.0.0.2/32\n",
    ".git/config": f'[remote "origin"]\n\turl = https://{hexa(40)}@git.shop.test/shop.git\n',
    "sendgrid.yml": f"mail:\n  sendgrid: {'SG'}.{word(22)}.{word(43)}\n",
    "supervisord.conf": f'[program:web]\nenvironment=MODE="prod",API_SECRET="{word(26)}"\n',
    "ldap.yaml": "bind_dn: cn=reader\nbind_pw: " + "Sup3r" + "Reader77\n",
}
HARMLESS = {
    "shop/settings.py": 'SECRET_KEY = os.environ["SECRET_KEY"]\nPASSWORD_RESET_TIMEOUT = 259200\n',
    "shop/hashers.py": 'PASSWORD_HASHER = "django.contrib.auth.hashers.PBKDF2PasswordHasher"\n',
    "shop/tokens.py": 'eos_token = "<|endoftext|>"\npad_token = "[PAD]"\nunk_token = "<unk>"\n',
    "shop/forms.py": 'password = forms.CharField(label="Password", max_length=128)\n',
    "shop/errors.py": 'INVALID_TOKEN = "The token is invalid or has expired."\n',
    "shop/codes.py": 'class Code(Enum):\n    EXPIRED_TOKEN = "ExpiredTokenException"\n',
    "shop/headers.py": 'API_KEY = "X-Shop-Api-Key"\nCSRF_TOKEN = "HTTP_X_CSRFTOKEN"\n',
    "shop/urls.py": 'routes = {"reset_password": "/accounts/reset/<uidb64>/<token>/"}\n',
    "shop/oauth.py": 'TOKEN_URL = "https://login.shop.test/oauth2/v2.0/token"\n',
    "shop/database.py": 'url = f"postgresql://{user}:{password}@{host}/{name}"\n',
    "shop/lexer.py": 'TOKEN = r"[A-Za-z_][A-Za-z0-9_]*"\n',
    "shop/generate.py": 'PASSWORD_CHARS = "abcdefghijkmnpqrstuvwxyz'
    'ABCDEFGHJKLMNPQRSTUVWXYZ23456789"\n',
    "shop/cache.py": 'CACHE_KEY = "products:v2:by_id"\nsort_key = "created_at"\n',
    "shop/client.py": 'headers = {"Authorization": f"Bearer {token}"}\n',
    "shop/compare.py": 'if grant == "client_secret_post" or token == "refresh_token":\n    pass\n',
    "shop/vault.py": 'secret = client.get_secret_value(SecretId="prod/shop/db-2024")\n',
    "shop/migrations/0002.py": f'revision = "{hexa(12)}"\ndown_revision = "{hexa(12)}"\n',
    "shop/digest.py": f'MODEL_SHA256 = "{hexa(64)}"\n',
    "shop/cli.py": 'parser.add_argument("--password", help="the password for the database")\n',
    "shop/doc.py": '"""Connect.\n\n    password: Optional[str]\n'
    '    token: authentication token\n"""',
    "tests/test_login.py": 'client.login(username="alice", password="testpassword")\n',
    "tokenizer_config.json": json.dumps({"bos_token": "<|im_start|>", "mask_token": "[MASK]"}),
    "locale/fr.json": json.dumps({"password": "Mot de passe", "token": "Jeton d'accès"}),
    "locale/nl.yml": "nl:\n  password: Wachtwoord\n  new_password: Nieuw wachtwoord\n",
    "locale/fi.properties": "login.password=Salasana\nlogin.secret=Salaisuus\n",
    "locale/ru.json": json.dumps({"password": "Пароль", "apiKey": "API-ключ"}),
    "package.json": json.dumps({"dependencies": {"jsonwebtoken": "^9.0.2", "js-token": "4.0.0"}}),
    "package-lock.json": json.dumps({"node_modules/secret": {"integrity": f"sha512-{blob(64)}"}}),
    "requirements.txt": f"tiktoken==0.7.0 --hash=sha256:{hexa(64)}\npasswd>=1.2.3\n",
    "openapi.yaml": "password:\n  type: string\n  format: password\n  minLength: 12\n",
    "compose.yml": "environment:\n  - POSTGRES_PASSWORD=${POSTGRES_PASSWORD:?required}\n"
    "  - DB_PASSWORD_FILE=/run/secrets/db\n",
    "pod.yaml": "- name: DB_PASSWORD\n  valueFrom:\n    secretKeyRef:\n      key: db-password\n",
    "ingress.yaml": "tls:\n  - secretName: shop-tls-2024\nimagePullSecret: registry-v2-login\n",
    "chart.yaml": "password: {{ .Values.db.password | b64enc | quote }}\n",
    "workflow.yml": "permissions:\n  id-token: write\nenv:\n  TOKEN: ${{ secrets.GITHUB_TOKEN }}\n",
    "vars.yml": 'db_password: "{{ vault_db_password }}"\napi_token: !ENV API_TOKEN\n',
    "sops.yaml": f"password: ENC[AES256_GCM,data:{blob(12)},iv:{blob(32)},type:str]\n",
    "model.yaml": "max_token: 32768\ntokenizer: Qwen/Qwen2.5-7B-Instruct\nsecret: false\n",
    "task.json": json.dumps({"secret": "arn:aws:secretsmanager:eu-west-1:1234:secret:db-Ab12Cd"}),
    "azure.json": json.dumps({"tenantId": guid(), "clientId": guid(), "keyId": guid()}),
    ".env.sample": "SECRET_KEY=<generate one>\nOPENAI_API_KEY=sk-...\nDB_PASSWORD=\n",
    "config.example.toml": 'api_key = "REPLACE_WITH_YOUR_KEY"\ntoken = "0000000000000000"\n',
    "README.md": "Set `DATABASE_URL=postgres://user:pass@localhost/db` and `TOKEN=abc123`.\n",
    "docs/api.md": 'curl -H "Authorization: Bearer YOUR_ACCESS_TOKEN" https://api.shop.test\n',
    "start.sh": 'PASSWORD=$(cat /run/secrets/db)\nTOKEN="$1"\nmysql -u root -p"$PASSWORD"\n',
    "Dockerfile": "RUN --mount=type=secret,id=pip_token pip install .\nARG GITHUB_TOKEN\n",
    "main.tf": "password = random_password.db2.result\nsecret = var.oauth2_secret\n",
    "login.html": '<input type="password" name="password" autocomplete="current-password">\n',
    "static/app.min.js": "var t={password:!0,token:e.token2,secret:n[3]};e.apiKey=r.k1||null;",
    "static/style.css": ".password:hover{color:#1a2b3c}.token:nth-child(2n+1){margin:0}\n",
    "static/logo.svg": f'<image href="data:image/png;base64,{blob(300)}"/>\n',
    "sshd_config": "PasswordAuthentication no\nHostKey /etc/ssh/ssh_host_ed25519_key\n",
    "nsswitch.conf": "passwd:         files systemd\nshadow:         files\n",
    "ca.pem": pem("CERTIFICATE"),
    "jwt.pub": pem("PUBLIC KEY", 290),
    "jwks.json": json.dumps({"keys": [{"kid": hexa(40), "n": word(340), "e": "AQAB"}]}),
    "recaptcha.yml": f"site_key: 6L{word(38)}\npublic_key: {blob(32)}\n",
    "schema.sql": "CREATE TABLE users (password VARCHAR(128) NOT NULL, token CHAR(40));\n",
    "pom.xml": "<password>${env.MAVEN_PASSWORD}</password>\n<publicKeyToken>"
    f"{hexa(16)}</publicKeyToken>\n",
    "response.json": json.dumps({"nextPageToken": word(24), "token_type": "Bearer"}),
}
