--- The default for executions, and what every other profile extends unless it says otherwise.
---@type policy.ProfileFile
return {
  python = "/usr/bin/python3",

  -- Shown read-only where the host has them. The rest of /etc is generated or absent, since an administrator
  -- may have put a secret anywhere there. So a program's settings are listed file by file, where one of them
  -- is a customary place for a password.
  system_paths = {
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib64",

    -- The distribution and the C library.
    "/etc/alternatives",
    "/etc/debian_version",
    "/etc/ld.so.cache",
    "/etc/locale.alias",
    "/etc/localtime",
    "/etc/mime.types",
    "/etc/os-release",
    "/etc/protocols",
    "/etc/services",
    "/etc/timezone",

    -- Certificates, as Debian, Fedora, Arch and openSUSE keep them. Private keys lie beside these.
    "/etc/ssl/certs",
    "/etc/ssl/cert.pem",
    "/etc/ssl/openssl.cnf",
    "/etc/pki/ca-trust/extracted",
    "/etc/pki/tls/certs",
    "/etc/pki/tls/cert.pem",
    "/etc/pki/tls/openssl.cnf",
    "/etc/crypto-policies",
    "/etc/ca-certificates/extracted",
    "/var/lib/ca-certificates",

    -- Languages.
    "/etc/R/Makeconf",
    "/etc/R/Renviron",
    "/etc/R/ldpaths",
    "/etc/dotnet",
    "/etc/fpc*",
    "/etc/gnucobol",
    "/etc/java-*",
    "/etc/maven/logging",
    "/etc/maven/m2.conf",
    "/etc/mono",
    "/etc/octave.conf",
    "/etc/php/*/cli",
    "/etc/php/*/mods-available",
    "/etc/python3.*",
    "/var/lib/gems",
    "/var/lib/ghc",

    -- Documents, pictures and browsers.
    "/etc/ImageMagick-*",
    "/etc/chromium.d",
    "/etc/fonts",
    "/etc/ghostscript",
    "/etc/groff",
    "/etc/libreoffice",
    "/etc/matplotlibrc",
    "/etc/papersize",
    "/etc/texmf",
    "/etc/xml",
    "/var/cache/fontconfig",
    "/var/lib/ghostscript",
    "/var/lib/texmf",
  },

  -- Where administrators keep settings, services and their data within those.
  system_hidden = {
    "/lib/systemd",
    "/usr/etc",
    "/usr/lib/environment.d",
    "/usr/lib/systemd",
    "/usr/local/etc",
    "/usr/local/lib/environment.d",
    "/usr/local/lib/systemd",
    "/usr/local/pip.conf",
    "/usr/local/share/systemd",
    "/usr/local/var",
    "/usr/pip.conf",
  },

  env = {
    default = { PATH = "/usr/local/bin:/usr/bin:/bin", LANG = "C.UTF-8" },
    set = { PYTHONUNBUFFERED = "1" }, -- so that output shows as it happens, and survives a kill
    pass = { "TZ" },
  },

  session = {
    root = "system",
    hidden = {},
    tmp = "private",
    share_net = false,
    workspace_mode = "overlay",
    environment = "listed",
    upper_bytes = "2g",
    allow_root = false,
  },

  seccomp = "default",
  workspace_storage = "memory",
  -- Most users, and most containers, cannot have cgroups or a second uid. Their results name what is missing.
  controls = {
    memory = "required_for_root",
    processes = "required_for_root",
    cpu = "required_for_root",
    uid = "required_for_root",
    idmap = "best_effort",
    loopback = "best_effort",
    pivot_root = "best_effort",
    sockets = "best_effort",
  },
  ceiling = { timeout_s = 24 * 60 * 60 },
}
