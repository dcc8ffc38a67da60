"""Model-labelled files with made-up secrets, and harmless look-alikes.

They were written without sight of podbake's rules, so that they can measure them.
"""
# ruff: noqa: E501

import base64
import json
import random
import string

_random = random.Random(1226)
_ALNUM = string.ascii_letters + string.digits


def _any(count, alphabet=_ALNUM):
    return "".join(_random.choices(alphabet, k=count))


def _hex(count):
    return _any(count, "0123456789abcdef")


def _b64(count):
    return base64.b64encode(_random.randbytes(count)).decode()


def _url64(value):
    return base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")


def _pem(label, count=900):
    body = _b64(count)
    lines = "\n".join(body[at : at + 64] for at in range(0, len(body), 64))
    return f"-----BEGIN {label}-----\n{lines}\n-----END {label}-----\n"


_UPPER = string.ascii_uppercase + "234567"
_JWT = f"{_url64({'alg': 'HS256', 'typ': 'JWT'})}.{_url64({'role': 'service_role', 'iss': 'db'})}.{_any(43)}"

LEAKS = {
    "/app/mail.py": f'import smtplib\n\nserver = smtplib.SMTP("mail.corp.net", 587)\nserver.login("robot@corp.net", "{_any(16)}")\n',
    "/app/db.py": 'import psycopg\n\nconn = psycopg.connect(host="db", user="shop", password="Tr0ub4dor&3x")\n',
    "/app/site/local.py": f'DEBUG = False\nSECRET_KEY = "{_any(50, _ALNUM + "!@#%^&*(-_=+)")}"\n',
    "/app/site/databases.py": 'DATABASES = {\n    "default": {\n        "USER": "shop",\n        "PASSWORD": "vK8#pq2Lm!zr",\n    }\n}\n',
    "/app/llm.py": f'client = OpenAI(api_key="sk-proj-{_any(74)}T3BlbkFJ{_any(74)}")\n',
    "/app/claude.py": f'KEY = "sk-ant-api03-{_any(93)}AA"\n',
    "/app/fetch_model.py": f'from huggingface_hub import login\n\nlogin("hf_{_any(34, string.ascii_letters)}")\n',
    "/app/track.py": f'import wandb\n\nwandb.login(key="{_hex(40)}")\n',
    "/app/client.py": f'headers = {{"Authorization": "Bearer {_any(48)}"}}\n',
    "/app/fallback.py": f'import os\n\nTOKEN = os.environ.get("SERVICE_TOKEN", "{_hex(32)}")\n',
    "/app/typed.py": f'class Settings(BaseSettings):\n    jwt_secret: str = "{_b64(32)}"\n',
    "/app/tasks.py": f'app = Celery(broker="amqp://worker:{_any(14)}@rabbit.corp.net:5672//")\n',
    "/app/cache.py": f'POOL = redis.from_url("redis://:{_any(20)}@cache.corp.net:6379/0")\n',
    "/app/weather.py": f'URL = "https://api.weather.net/v1/now?city=Oslo&api_key={_hex(32)}"\n',
    "/app/crypt.py": f'fernet = Fernet(b"{base64.urlsafe_b64encode(_random.randbytes(32)).decode()}")\n',
    "/app/basic.py": f'requests.get(url, auth=("reporting", "{_any(18)}"))\n',
    "/app/notes.ipynb": json.dumps({"cells": [{"cell_type": "code", "source": [f'os.environ["AZURE_API_KEY"] = "{_hex(32)}"\n']}]}, indent=1),
    "/app/deploy.sh": f"#!/bin/sh\nexport PGPASSWORD={_any(15)}\npsql -h db -U shop -f schema.sql\n",
    "/app/backup.sh": f"#!/bin/sh\nmysqldump -u root -p{_any(12)} shop > shop.sql\n",
    "/app/notify.sh": f'curl -X POST -H "X-Api-Key: {_any(36)}" https://hooks.corp.net/done\n',
    "/app/upload.sh": f"curl -u deploy:{_any(16)} -T dist.tgz https://files.corp.net/\n",
    "/app/login.sh": f"docker login --username ci --password {_any(22)} registry.corp.net\n",
    "/app/prod.env": f"LOG_LEVEL=info\nSTRIPE_KEY=sk_live_{_any(24)}\n",
    "/app/.env.production": f"SMTP_HOST=mail.corp.net\nSMTP_PASS={_any(14)}\n",
    "/app/.envrc": f"export DD_API_KEY={_hex(32)}\n",
    "/app/compose.yaml": "services:\n  db:\n    environment:\n      - POSTGRES_PASSWORD=Gr33nT3a-Kettle\n",
    "/app/chart/values.yaml": f"replicas: 2\nauth:\n  adminPassword: {_any(20)}\n",
    "/app/k8s/db.yaml": f"apiVersion: v1\nkind: Secret\ndata:\n  password: {base64.b64encode(_any(16).encode()).decode()}\n",
    "/app/k8s/pod.yaml": f'env:\n  - name: API_TOKEN\n    value: "{_any(32)}"\n',
    "/app/oauth.json": json.dumps({"web": {"client_id": "48151623.apps.corp.net", "client_secret": f"GOCSPX-{_any(28)}"}}),
    "/app/gcp.json": json.dumps({"type": "service_account", "private_key": _pem("PRIVATE KEY")}),
    "/app/appsettings.json": json.dumps({"ConnectionStrings": {"Main": f"Server=sql;Database=shop;User Id=sa;Password={_any(14)};"}}),
    "/app/storage.txt": f"DefaultEndpointsProtocol=https;AccountName=scans;AccountKey={_b64(64)};EndpointSuffix=core.windows.net\n",
    "/app/app.properties": f"spring.datasource.username=shop\nspring.datasource.password={_any(13)}\n",
    "/app/maven.xml": f"<server>\n  <username>ci</username>\n  <password>{_any(18)}</password>\n</server>\n",
    "/app/alembic.ini": f"[alembic]\nsqlalchemy.url = postgresql+psycopg://shop:{_any(12)}@db.corp.net/shop\n",
    "/app/.streamlit/secrets.toml": f'[pinecone]\napi_key = "{_hex(8)}-{_hex(4)}-{_hex(4)}-{_hex(4)}-{_hex(12)}"\n',
    "/app/main.tfvars": f'region = "eu-north-1"\ndb_master_password = "{_any(17)}"\n',
    "/app/init.sql": f"CREATE USER shop WITH PASSWORD '{_any(15)}';\n",
    "/app/web/api.js": f"const supabase = createClient(url, '{_JWT}');\n",
    "/app/web/mailer.ts": f"sgMail.setApiKey('SG.{_any(22)}.{_any(43)}');\n",
    "/app/web/session.js": f"app.use(session({{ secret: '{_hex(48)}', resave: false }}));\n",
    "/app/legacy.php": f"<?php\ndefine('DB_PASSWORD', '{_any(16)}');\n",
    "/app/bot.py": f'bot = Bot("{_any(10, "123456789")}:AA{_any(33)}")\n',
    "/app/alerts.yml": f"hook: https://hooks.slack.com/services/T{_any(10, _UPPER)}/B{_any(10, _UPPER)}/{_any(24)}\n",
    "/app/requirements.txt": f"tools @ git+https://ghp_{_any(36)}@git.corp.net/corp/tools.git\n",
    "/app/NOTES.md": f"To deploy, use the token glpat-{_any(20)} for now.\n",
    "/app/s3.py": f'boto3.client("s3", aws_access_key_id="AKIA{_any(16, _UPPER)}", aws_secret_access_key="{_b64(30)}")\n',
    "/app/tls/server.key": _pem("EC PRIVATE KEY", 121),
    "/app/deploy_key": _pem("OPENSSH PRIVATE KEY", 400),
    "/app/api_token.txt": f"{_any(40)}\n",
    "/root/.pgpass": f"db.corp.net:5432:shop:shop:{_any(14)}\n",
    "/root/.netrc": f"machine files.corp.net\nlogin ci\npassword {_any(20)}\n",
    "/root/.kaggle/kaggle.json": json.dumps({"username": "corp", "key": _hex(32)}),
    "/root/.docker/config.json": json.dumps({"auths": {"registry.corp.net": {"auth": base64.b64encode(f"ci:{_any(20)}".encode()).decode()}}}),
    "/srv/web/.npmrc": f"//packages.corp.net/:_authToken={_any(36)}\n",
    "/etc/redis/redis.conf": f"port 6379\nrequirepass {_any(24)}\n",
    "/etc/wireguard/wg0.conf": f"[Interface]\nPrivateKey = {_b64(32)}\n",
    "/usr/local/tool/rclone.conf": f"[scans]\ntype = s3\nsecret_access_key = {_b64(30)}\n",
    "/opt/jobs/ldap.cfg": "bind_dn = cn=reader,dc=corp\nbind_pw = Winter2026!Oslo\n",
}  # fmt: skip

HARMLESS = {
    "/app/conf.py": 'import os\n\nSECRET_KEY = os.environ["SECRET_KEY"]\nDB_PASSWORD = os.getenv("DB_PASSWORD", "")\n',
    "/app/forms.py": 'password = forms.CharField(widget=forms.PasswordInput, label="Password")\n',
    "/app/auth.py": 'def login(user, password=None, token=None):\n    token = make_token(user)\n    secret = self.secret_key\n',
    "/app/constants.py": 'TOKEN_HEADER = "X-Auth-Token"\nPASSWORD_FIELD = "new_password1"\nAPI_KEY_ENV = "SHOP_API_KEY"\n',
    "/app/errors.py": 'INVALID_TOKEN = "invalid_token"\nWRONG_PASSWORD = "The password is not right."\n',
    "/app/hashers.py": 'PASSWORD_HASHER = "django.contrib.auth.hashers.Argon2PasswordHasher"\n',
    "/app/oauth.py": 'TOKEN_URL = "https://login.corp.net/oauth2/v2.0/token"\ntoken_type = "Bearer"\n',
    "/app/rules.py": 'PASSWORD_PATTERN = r"^(?=.*[A-Z])(?=.*\\d).{12,}$"\nMIN_PASSWORD_LENGTH = 12\n',
    "/app/alphabet.py": f'TOKEN_CHARS = "{_ALNUM}"\n',
    "/app/dsn.py": 'url = f"postgresql://{user}:{password}@{host}/shop"\nother = "mysql://%s:%s@%s/shop" % parts\n',
    "/app/headers.py": 'headers = {"Authorization": f"Bearer {token}", "X-Api-Key": settings.api_key}\n',
    "/app/pem.py": 'if text.startswith("-----BEGIN RSA PRIVATE KEY-----"):\n    kind = "rsa"\n',
    "/app/vault.py": 'secret_name = "prod/shop/db-password"\nsecret_id = "projects/4815/secrets/db/versions/3"\n',
    "/app/pins.py": f'REVISION = "{_hex(40)}"\nWEIGHTS_SHA256 = "{_hex(64)}"\n',
    "/app/keys.py": 'cache_key = "user:42:profile:v3"\nsort_key = "created_at"\nPARTITION_KEY = "tenant2024"\n',
    "/app/lexer.py": 'START_TOKEN = "<|im_start|>"\nunk_token = "[UNK]"\ntoken = "NUMBER_LITERAL"\n',
    "/app/migrations/0007.py": f'revision = "{_hex(12)}"\nop.add_column("users", sa.Column("password", sa.String(128)))\n',
    "/app/redact.py": 'SHOWN = {"password": "********", "api_key": "[REDACTED]"}\n',
    "/app/cli.py": 'parser.add_argument("--password", help="the password of the database")\n',
    "/app/smtp.py": 'server.login(settings.SMTP_USER, settings.SMTP_PASSWORD)\nrequests.get(url, auth=("user", "pass"))\n',
    "/app/.env.example": "OPENAI_API_KEY=sk-your-key-here\nDB_PASSWORD=changeme\nSECRET_KEY=\n",
    "/app/.env.sample": "GITHUB_TOKEN=ghp_" + "x" * 36 + "\nAPI_SECRET=<your secret>\n",
    "/app/limits.env": "MAX_NEW_TOKENS=2048\nTOKEN_TTL=3600\nUSE_AUTH_TOKEN=false\nTOKENIZERS_PARALLELISM=true\n",
    "/app/README.md": "Set `DATABASE_URL=postgres://user:password@localhost/db`.\n\nPassword: ask the team.\n",
    "/app/docs/aws.md": "aws_access_key_id = AKIA" + "IOSFODNN7EXAMPLE\n",
    "/app/docs/api.md": 'curl -H "Authorization: Bearer YOUR_ACCESS_TOKEN" https://api.corp.net/\n',
    "/app/start.sh": '#!/bin/sh\nexport PGPASSWORD="$(cat /run/secrets/db)"\ncurl -u "$CI_USER:$CI_PASSWORD" "$URL"\nmkdir -p /var/run/shop2\n',
    "/app/login.bash": 'echo "$TOKEN" | docker login --username ci --password-stdin registry.corp.net\n',
    "/app/stack.yaml": "environment:\n  POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}\n  DB_PASSWORD_FILE: /run/secrets/db_password\n",
    "/app/k8s/web.yaml": "env:\n  - name: API_TOKEN\n    valueFrom:\n      secretKeyRef:\n        name: shop-api-v2\n        key: token\n",
    "/app/k8s/ingress.yaml": "tls:\n  - secretName: wildcard-corp-net-2026\nimagePullSecrets:\n  - name: regcred\n",
    "/app/chart/secret.yaml": "data:\n  password: {{ .Values.auth.password | b64enc | quote }}\n",
    "/app/chart/defaults.yaml": 'auth:\n  existingSecret: shop-postgresql-15\n  password: ""\n',
    "/app/play.yml": 'db_password: "{{ vault_db_password }}"\nupdate_password: on_create\n',
    "/app/sops.yaml": f"password: ENC[AES256_GCM,data:{_b64(12)},iv:{_b64(32)},tag:{_b64(16)},type:str]\n",
    "/app/workflow.yml": "permissions:\n  id-token: write\nenv:\n  TOKEN: ${{ secrets.DEPLOY_TOKEN }}\n",
    "/app/openapi.yaml": "password:\n  type: string\n  format: password\naccess_token:\n  description: A token for later calls\n",
    "/app/locale/de.json": json.dumps({"password": "Passwort", "forgot_password": "Passwort vergessen?", "api_key": "API-Schlüssel"}, ensure_ascii=False),
    "/app/locale/fi.yml": "password: Salasana\nreset_password: Nollaa salasana\ntoken: Käyttöoikeustunnus\n",
    "/app/model/tokenizer_config.json": json.dumps({"bos_token": "<s>", "eos_token": "<|endoftext|>", "pad_token_id": 151643}),
    "/app/model/vocab.json": json.dumps({"password": 28712, "secret": 21078, "token": 30001}),
    "/app/web/package.json": json.dumps({"dependencies": {"jsonwebtoken": "^9.0.2", "js-tokens": "4.0.0", "generate-password": "1.7.1"}}),
    "/app/web/package-lock.json": json.dumps({"packages": {"node_modules/js-tokens": {"integrity": f"sha512-{_b64(64)}"}}}),
    "/app/web/login.html": '<input type="password" name="password" autocomplete="current-password">\n<input name="csrf_token" value="{{ csrf_token }}">\n',
    "/app/web/app.min.js": 'function a(e){return{password:e.password,token:t.getToken(),credentials:"same-origin",secret:!0}}',
    "/app/web/types.ts": "interface Login {\n  password: string;\n  accessToken: Base64String;\n}\n",
    "/app/web/pay.js": f"const stripe = Stripe('pk_live_{_any(24)}');\n",
    "/app/web/icon.css": f".key {{ background: url(data:image/png;base64,{_b64(300)}); }}\n",
    "/app/web/theme.css": ".token.comment { color: #6a9955; }\n:root { --token: #a1b2c3; }\n",
    "/app/tls/ca.crt": _pem("CERTIFICATE"),
    "/app/tls/jwt.pub": _pem("PUBLIC KEY", 294),
    "/app/known_hosts": f"git.corp.net ssh-ed25519 AAAAC3NzaC1lZDI1NTE5{_b64(36)}\n",
    "/app/ids.toml": f'client_id = "{_hex(8)}-{_hex(4)}-{_hex(4)}-{_hex(4)}-{_hex(12)}"\ngpg_key = "{_hex(40).upper()}"\npublic_key = "{_b64(32)}"\n',
    "/app/schema.sql": "CREATE TABLE users (password VARCHAR(128) NOT NULL, api_token CHAR(40));\nALTER USER shop WITH PASSWORD :'password';\n",
    "/app/main.tf": "password = random_password.db.result\nsecret_arn = aws_secretsmanager_secret.db.arn\n",
    "/app/spring.properties": "spring.datasource.password=${DB_PASSWORD}\njwt.token.expiration=86400000\n",
    "/app/pom.xml": "<server>\n  <password>${env.REPO_PASSWORD}</password>\n</server>\n",
    "/etc/nginx/conf.d/shop.conf": "ssl_certificate_key /etc/ssl/private/shop2026.key;\nserver_tokens off;\nproxy_pass http://127.0.0.1:8000;\n",
    "/etc/ssh/sshd_config.d/shop.conf": "PasswordAuthentication no\nPermitEmptyPasswords no\n",
    "/opt/jobs/report.cfg": "auth = scram-sha-256\npassword_encryption = scram-sha-256\ntoken_model = cl100k_base\n",
}  # fmt: skip
