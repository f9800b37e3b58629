# Serves a shrunk model, without torch. This file has not been built or tested.
FROM python:3.12-slim
WORKDIR /app
COPY requirements-serve.txt constraints.txt ./
RUN pip install --no-cache-dir -r requirements-serve.txt
COPY pyproject.toml README.md LICENSE ./
COPY src src
RUN pip install --no-cache-dir --no-deps .
USER nobody
EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/health')"]
ENTRYPOINT ["headwise", "serve", "--host", "0.0.0.0"]
CMD ["/model"]
