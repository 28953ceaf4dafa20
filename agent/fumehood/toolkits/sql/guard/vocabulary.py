"""Lists each dialect's keywords, harmless functions and harmful functions."""


def _words(*texts: str) -> frozenset[str]:
    return frozenset(" ".join(texts).split())


# Keywords, types, and functions with a grammar of their own. The parser has to see these as they are.
_SYNTAX = """
    all and any as between by case cast char character conflict dec decimal distinct double else escape except
    exists extract filter float from group having in int integer intersect is join like limit nchar not
    numeric offset on or over precision real returning row select set smallint bigint some substring then time
    timestamp trim union using values varchar varying when where position"""
SYNTAX = {
    "sqlite": _words(_SYNTAX, "materialized glob match regexp nvarchar"),
    "postgres": _words(
        _SYNTAX,
        """array bit cube first ilike insert interval lateral materialized next normalize overlaps overlay
        rollup second sets symmetric timestamptz timetz to varbit variadic zone bernoulli system repeatable
        json_object json_objectagg json_table json_value columns xmlelement xmltable""",
    ),
    "mysql": _words(
        _SYNTAX,
        """against binary columns convert datetime div group_concat index interval json_table json_value key
        lateral match of partition regexp rlike rollup straight_join substr value xor""",
    ),
}

_EVERYWHERE = """
    abs acos asin atan atan2 avg ceil ceiling coalesce concat concat_ws cos count cume_dist date degrees
    dense_rank exp first_value floor format lag last_value lead length ln log log10 lower ltrim max min mod
    nth_value ntile nullif octet_length percent_rank pi pow power radians rank replace round row_number rtrim
    sign sin sqrt substr substring sum tan upper json_array json_object percentile_cont percentile_disc"""
_SERVERS = """
    ascii bit_and bit_count bit_length bit_or bit_xor char_length character_length chr cot current_time
    current_timestamp greatest grouping json_arrayagg json_exists json_objectagg json_query least left
    localtime localtimestamp lpad md5 now regexp_instr regexp_like regexp_replace regexp_substr repeat reverse
    right rpad stddev stddev_pop stddev_samp to_char var_pop var_samp variance version
    st_area st_asbinary st_asgeojson st_astext st_buffer st_centroid st_contains st_crosses st_difference
    st_disjoint st_distance st_envelope st_equals st_geomfromgeojson st_geomfromtext st_intersection
    st_intersects st_length st_overlaps st_srid st_touches st_transform st_union st_within st_x st_y point
    polygon"""
_HYPERBOLIC = "acosh asinh atanh cosh sinh tanh"
_JSON_OF_SQLITE_AND_MYSQL = """
    json_extract json_insert json_pretty json_quote json_remove json_replace json_set json_type json_valid"""

HARMLESS = {
    "sqlite": _words(
        _EVERYWHERE,
        _HYPERBOLIC,
        _JSON_OF_SQLITE_AND_MYSQL,
        """bm25 datetime group_concat hex highlight if ifnull iif instr julianday likelihood likely log2
        median percentile printf quote random randomblob snippet soundex sqlite_version strftime string_agg
        timediff total trunc typeof unhex unicode unistr unixepoch unlikely zeroblob
        json json_array_length json_each json_error_position json_group_array json_group_object json_patch
        json_tree jsonb jsonb_each jsonb_tree generate_series
        jsonb_array jsonb_extract jsonb_group_array jsonb_group_object jsonb_object""",
    ),
    "postgres": _words(
        _EVERYWHERE,
        _SERVERS,
        _HYPERBOLIC,
        """acosd asind atan2d atand cbrt cosd cotd div erf erfc factorial gcd lcm min_scale random
        random_normal scale sind tand trim_scale trunc width_bucket
        any_value array_agg bool_and bool_or corr covar_pop covar_samp every mode range_agg
        range_intersect_agg regr_avgx regr_avgy regr_count regr_intercept regr_r2 regr_slope regr_sxx regr_sxy
        regr_syy string_agg btrim casefold convert convert_from convert_to decode encode get_bit get_byte
        initcap parse_ident quote_ident quote_literal quote_nullable regexp_count regexp_match regexp_matches
        regexp_split_to_array regexp_split_to_table set_bit set_byte sha224 sha256 sha384 sha512 split_part
        starts_with string_to_array string_to_table strpos to_ascii to_bin to_hex to_oct translate unistr
        hashtext gen_random_uuid uuidv4 uuidv7 age clock_timestamp date_add date_bin date_part date_subtract
        date_trunc isfinite justify_days justify_hours justify_interval make_date make_interval make_time
        make_timestamp make_timestamptz statement_timestamp timeofday timezone to_date to_number to_timestamp
        transaction_timestamp array_append array_cat array_dims array_fill array_length array_lower
        array_ndims array_position array_positions array_prepend array_remove array_replace array_reverse
        array_sample array_shuffle array_sort array_to_json array_to_string array_upper cardinality
        generate_series generate_subscripts trim_array unnest num_nonnulls num_nulls enum_first enum_last
        enum_range daterange int4range int8range numrange tsrange tstzrange isempty lower_inc lower_inf
        upper_inc upper_inf range_merge multirange bool float4 float8 int2 int4 int8 money text
        abbrev broadcast family host hostmask masklen netmask network set_masklen
        datemultirange int4multirange int8multirange nummultirange tsmultirange tstzmultirange
        array_to_tsvector json_to_tsvector jsonb_to_tsvector ts_delete ts_filter tsquery_phrase
        inet_merge inet_same_family xml_is_well_formed xmlcomment
        area box center circle diameter height lseg npoints radius width
        json row_to_json to_json to_jsonb jsonb_exists jsonb_exists_all jsonb_exists_any jsonb_insert
        jsonb_object jsonb_path_exists jsonb_path_match jsonb_path_query jsonb_path_query_array
        jsonb_path_query_first jsonb_pretty jsonb_set jsonb_set_lax xmlagg xmlconcat xmlforest xmlattributes
        xpath xpath_exists numnode phraseto_tsquery plainto_tsquery setweight strip to_tsquery to_tsvector
        ts_headline ts_rank ts_rank_cd tsvector_to_array websearch_to_tsquery
        current_database current_schema format_type pg_column_size pg_size_pretty pg_typeof
        levenshtein similarity soundex unaccent word_similarity st_dwithin st_makepoint st_point
        st_setsrid""",
        *(
            f"json_{name} jsonb_{name}"
            for name in _words(
                """agg array_elements array_elements_text array_length build_array build_object each each_text
                extract_path extract_path_text object_agg object_keys populate_record populate_recordset
                strip_nulls to_record to_recordset typeof"""
            )
        ),
    ),
    "mysql": _words(
        _EVERYWHERE,
        _SERVERS,
        _JSON_OF_SQLITE_AND_MYSQL,
        """any_value conv crc32 if ifnull isnull log2 median nvl nvl2 rand std truncate
        aes_decrypt aes_encrypt compress crc32c lengthb sformat uncompress uncompressed_length updatexml
        json_detailed json_equals json_merge json_normalize column_exists column_json column_list
        bin charset collation elt export_set field find_in_set from_base64 hex insert instr lcase locate
        make_set mid natural_sort_key oct ord quote sha sha1 sha2 soundex space strcmp substring_index
        to_base64 ucase unhex add_months adddate addtime convert_tz curdate current_date curtime date_add
        date_format date_sub datediff day dayname dayofmonth dayofweek dayofyear from_days from_unixtime
        get_format hour last_day makedate maketime microsecond minute month monthname period_add period_diff
        quarter sec_to_time second str_to_date subdate subtime sysdate time_format time_to_sec timediff
        timestampadd timestampdiff to_days to_seconds unix_timestamp utc_date utc_time utc_timestamp week
        weekday weekofyear year yearweek json_array_append json_array_insert json_compact json_contains
        json_contains_path json_depth json_keys json_length json_merge_patch json_merge_preserve json_overlaps
        json_search json_unquote extractvalue bin_to_uuid database default inet6_aton inet6_ntoa inet_aton
        inet_ntoa is_ipv4 is_ipv6 is_uuid schema st_distance_sphere uuid uuid_to_bin
        from_vector string_to_vector to_vector vector_dim vector_to_string vec_distance_cosine
        vec_distance_euclidean vec_fromtext vec_totext format_bytes json_schema_valid json_storage_size
        mbrcontains mbrintersects mbrwithin st_collect st_convexhull st_geohash st_geometrytype
        st_geomfromwkb st_isvalid st_latitude st_longitude st_makeenvelope st_numpoints st_simplify""",
    ),
}

# A function that is not harmless is refused anyway. These patterns give the reason, keep the operator's
# wildcards from allowing them, and catch PostgreSQL's calls without brackets.
_FILES = "reach the server's files"
_STATE = "change or reveal the server's state"
_WAIT = "take locks or stall the server"
_TEXT = "run SQL, or read a table, that is named in a string"
HARMFUL = {
    "sqlite": {
        _FILES: _words("load_extension readfile writefile edit fsdir zipfile sqlar_*"),
        _STATE: _words("fts3_tokenizer optimize sqlite_* pragma_* dbstat bytecode tables_used"),
        _TEXT: _words("eval sha3_query rtreecheck"),
    },
    "postgres": {
        _FILES: _words("pg_read_* pg_ls_* pg_stat_file pg_file_* lo_import lo_export"),
        _WAIT: _words("pg_*advisory_* pg_sleep*"),
        _TEXT: _words(
            """query_to_xml* table_to_xml* schema_to_xml* database_to_xml* cursor_to_xml* dblink* ts_stat
            ts_rewrite crosstab* connectby xpath_table get_raw_page bt_page_* pgstat* pgrowlocks currtid2"""
        ),
        _STATE: _words(
            """pg_* set_config current_setting nextval setval currval lastval setseed txid_* loread lowrite
            lo_close lo_creat lo_create lo_from_bytea lo_get lo_lseek* lo_open lo_put lo_tell* lo_truncate*
            lo_unlink brin_*summarize_* gin_clean_pending_list binary_upgrade_* postgres_fdw_* http_get
            http_post http_put http_delete http_head amvalidate *_validator"""
        ),
    },
    "mysql": {
        _FILES: _words("load_file des_encrypt des_decrypt"),
        _WAIT: _words(
            "get_lock release_*lock* is_*_lock sleep benchmark *_pos_wait *_gtid_wait wait_* service_*"
        ),
        _STATE: _words(
            "last_insert_id nextval setval lastval uuid_short sys_* keyring_* group_replication_*"
        ),
        _TEXT: _words("spider_*"),
    },
}
