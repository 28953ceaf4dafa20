"""Tests the options of a MySQL URL."""

import ssl

import certifi
import pytest

from fumehood.policy.database_url import read_address
from fumehood.toolkits.sql.drivers.mysql_url import connect_arguments
from toolkits.sql.calls import Tools, policy_of


@pytest.mark.parametrize(
    ("options", "checks_certificate", "checks_name"),
    [
        ("ssl-mode=REQUIRED", False, False),
        ("sslmode=require", False, False),
        ("useSSL=true", False, False),
        ("ssl-mode=VERIFY_CA&ssl-ca={}", True, False),
        ("sslMode=VERIFY_IDENTITY", True, True),
        ("ssl_ca={}", True, True),
        ("ssl_ca={}&ssl_check_hostname=false", True, False),
        ("ssl=true&ssl_verify_identity=true&ssl_disabled=false", True, True),
    ],
)
def test_each_spelling_of_tls_gives_its_checks(tmp_path, options, checks_certificate, checks_name):
    address = read_address(f"mysql://me@127.0.0.1/shop?{options.format(certifi.where())}", tmp_path)
    context = connect_arguments(address)["ssl"]
    assert (context.verify_mode == ssl.CERT_REQUIRED) == checks_certificate
    assert context.check_hostname == checks_name


def test_a_server_without_tls_is_refused_if_tls_is_required(new_database):
    database = new_database("mariadb")

    def result(options):
        return Tools(policy_of(database, url=f"{database.url}?{options}")).result("sql_query", sql="SELECT 1")

    assert result("ssl-mode=DISABLED").ok and result("ssl-mode=PREFERRED").ok
    assert "SSL is required" in result("ssl-mode=REQUIRED").error
    assert "VERIFY_CA, VERIFY_IDENTITY" in result("ssl-mode=strict").error
    assert "ssl-ca" in result("ssl-ca=absent.pem").error
    assert "unknown option" in result("serverTimezone=UTC").error
